//! Keeps the hardware ring of an intercept queue from filling, on ROCm 5.
//!
//! There a packet that finds the ring full is set aside while later ones go ahead, or ROCr aborts. The
//! program's own wait for room does not help, since it sees the intercept queue, which is always empty. So
//! a marker goes in after each quarter of the ring, and the third must wait for the first to be reached.

use std::thread;
use std::time::Duration;

use super::packet::Packet;
use super::runtime::Runtime;
use super::signal::Signal;

pub struct Pacer {
    markers: [Signal; 2],
    stride: usize,
    since_marker: usize,
    sent: usize,
}

impl Pacer {
    /// The ring is made this much larger, so that a program can still queue as much as it asked to.
    pub const GROWTH: u32 = 2;

    pub fn new(runtime: &Runtime, ring: u32) -> Option<Self> {
        let markers = [runtime.create_signal()?, runtime.create_signal()?];
        Some(Self { markers, stride: ring as usize / 4, since_marker: 0, sent: 0 })
    }

    /// Waits until `packets` will fit, as the program would have, and may add a marker to them.
    #[inline]
    pub fn pace(&mut self, packets: &mut Vec<Packet>) {
        self.since_marker += packets.len();
        if self.since_marker >= self.stride {
            let marker = self.markers[self.sent % self.markers.len()];
            while self.sent >= self.markers.len() && marker.value() > 0 {
                thread::sleep(Duration::from_micros(50));
            }
            marker.rearm();
            packets.push(Packet::marker(marker));
            (self.since_marker, self.sent) = (0, self.sent + 1);
        }
    }

    pub fn signals(&self) -> [Signal; 2] {
        self.markers
    }
}
