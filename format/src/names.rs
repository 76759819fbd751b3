//! Kernel names for people, and users' text made safe to show.

use std::borrow::Cow;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// The nesting that is demangled. Template libraries such as Composable Kernel reach a few hundred.
const MAX_DEPTH: u32 = 1024;
/// Substitutions let a short name expand exponentially.
const MAX_DEMANGLED_BYTES: usize = 1 << 20;

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// The C++ name, or `mangled` itself if it is none.
pub fn demangle(mangled: &str) -> String {
    let demangled = || {
        // Without the prefix, a C kernel called `f` would pass as the type `float`.
        let symbol = Some(mangled).filter(|name| name.starts_with("_Z"))?;
        let symbol =
            Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
        let mut name = Bounded(String::new());
        symbol.structured_demangle(&mut name, &DemangleOptions::new().recursion_limit(MAX_DEPTH)).ok()?;
        Some(name.0)
    };
    demangled().unwrap_or_else(|| mangled.to_owned())
}

/// A demangled name without its return type, namespaces, template arguments and parameters.
pub fn short_name(name: &str) -> String {
    let mut depth = 0u32;
    let mut outer = String::new();
    for c in name.split(" [clone ").next().unwrap_or(name).chars() {
        match c {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 => outer.push(c),
            _ => {}
        }
    }
    outer.rsplit([' ', ':']).find(|word| !word.is_empty()).unwrap_or(name).to_owned()
}

/// Whether a kernel is one of the runtime's own.
pub fn is_internal(name: &str) -> bool {
    name.starts_with("__amd_rocclr_")
}

/// `text` in at most `bytes` bytes, ending in an ellipsis if it was cut.
pub fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let end = (0..=bytes.saturating_sub('…'.len_utf8())).rfind(|&end| text.is_char_boundary(end));
    format!("{}…", &text[..end.unwrap_or(0)]).into()
}

/// `text` with everything escaped that a terminal would act on.
pub fn printable(text: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if acts(c) { c.escape_default().collect() } else { String::from(c) }).collect()
}

/// A spreadsheet would run text that begins as a formula does, so that gets an apostrophe.
pub fn without_formula(text: String) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    if is_formula { format!("'{text}") } else { text }
}

/// [`printable`] text as a cell of CSV.
pub fn csv_cell(text: String) -> String {
    let text = without_formula(text);
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_of_cxxfilt() {
        for (mangled, name, short) in [
            ("_Z5scalePff", "scale(float*, float)", "scale"),
            ("_Z9transposeILi16EEvPf", "void transpose<16>(float*)", "transpose"),
            ("_ZN2at12_GLOBAL__N_14fillEPi", "at::(anonymous namespace)::fill(int*)", "fill"),
            ("f", "f", "f"),
            ("_Zbroken", "_Zbroken", "_Zbroken"),
        ] {
            assert_eq!((demangle(mangled).as_str(), short_name(name).as_str()), (name, short));
        }
    }

    #[test]
    fn deep_templates_demangle_and_absurd_ones_stay_mangled() {
        let nested = |depth| format!("_Z1kI{}i{}Evv", "1aI".repeat(depth), "E".repeat(depth));
        let check = move || {
            assert_eq!(demangle(&nested(60)).matches("a<").count(), 60);
            assert_eq!(demangle(&nested(100_000)), nested(100_000));
        };
        crate::writer::thread("test").spawn(check).unwrap().join().unwrap();
    }

    #[test]
    fn text_is_cut_between_characters_and_cannot_steer_a_terminal() {
        assert_eq!([shorten("ééé", 6), shorten("éééé", 6)], ["ééé", "é…"]);
        assert_eq!(printable("a\x1b[2J\né"), r"a\u{1b}[2J\né");
    }
}
