//! Names that fit a screen.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::shorten;

/// How much of a name is shown from the word in which it differs from another.
const EXCERPT_BYTES: usize = 20;
/// How many differences are shown. Names that are still alike get numbers.
const MAX_EXCERPTS: usize = 4;

/// A demangled name without its return type, namespaces, template arguments and parameters.
pub fn short_name(name: &str) -> String {
    // Kernels that are compiled while a job runs have such names, and can be very many.
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return name.to_owned();
    }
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

/// The short name and what follows it from the template arguments on, without namespaces.
fn brief(name: &str) -> String {
    if !name.ends_with(')') && !name.contains("::") {
        return name.to_owned();
    }
    let short = short_name(name);
    let Some((_, arguments)) = name.split_once(&format!("{short}<")) else { return short };
    let arguments = shorten(arguments, 2000);
    let mut brief = format!("{short}<");
    let mut parts = arguments.split("::").peekable();
    while let Some(mut part) = parts.next() {
        if parts.peek().is_some() {
            part = part.trim_end_matches("(anonymous namespace)");
            part = part.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        }
        brief += part;
    }
    brief
}

/// Where the word starts in which the first and the last of some sorted names begin to differ.
fn first_difference(first: &str, last: &str) -> usize {
    let common = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).count();
    let common = first.floor_char_boundary(common);
    let word_start = first[..common].trim_end_matches(|c: char| c.is_ascii_alphanumeric()).len();
    first.floor_char_boundary(word_start.max(common.saturating_sub(EXCERPT_BYTES / 2)))
}

/// Adds to each of these sorted names the excerpts that tell it from the others.
fn find_excerpts<'a>(names: &[&'a str], levels: usize, excerpts: &mut BTreeMap<&'a str, Vec<&'a str>>) {
    let [first, .., last] = names else { return };
    if levels == 0 {
        return;
    }
    let start = first_difference(first, last);
    let excerpt = |name: &'a str| &name[start..name.floor_char_boundary(start + EXCERPT_BYTES)];
    for alike in names.chunk_by(|a, b| excerpt(a) == excerpt(b)) {
        for name in alike {
            excerpts.entry(name).or_default().push(excerpt(name));
        }
        find_excerpts(alike, levels - 1, excerpts);
    }
}

/// The start of `label`, and as many of the last excerpts as fit.
fn with_excerpts(label: &str, mut excerpts: &[&str], bytes: usize) -> String {
    while excerpts.len() > 1 && excerpts.join("…").len() > bytes * 2 / 3 {
        excerpts = &excerpts[1..];
    }
    let tail = excerpts.join("…");
    let head = label.trim_end_matches('…');
    let head = head.split_inclusive('<').next().unwrap_or(head);
    let room = bytes.saturating_sub(tail.len() + '…'.len_utf8());
    shorten(&format!("{}…{tail}", &head[..head.floor_char_boundary(room)]), bytes).into_owned()
}

/// A label of at most `bytes` bytes for each name. Different names get different labels: where their starts are alike,
/// the labels show the places in which they differ.
pub fn distinct_names(names: &[&str], bytes: usize) -> Vec<String> {
    let mut by_label = BTreeMap::<String, Vec<&str>>::new();
    for name in names.iter().copied().collect::<BTreeSet<_>>() {
        by_label.entry(shorten(&brief(name), bytes).into_owned()).or_default().push(name);
    }
    let mut labels = BTreeMap::new();
    // How often each label has been wanted.
    let mut uses = BTreeMap::<String, usize>::new();
    for (label, alike) in by_label {
        let mut excerpts = BTreeMap::new();
        find_excerpts(&alike, MAX_EXCERPTS, &mut excerpts);
        for name in alike {
            let wanted = match excerpts.get(name) {
                Some(excerpts) => with_excerpts(&label, excerpts, bytes),
                None => label.clone(),
            };
            labels.insert(name, unused_label(wanted, bytes, &mut uses));
        }
    }
    names.iter().map(|name| labels[name].clone()).collect()
}

/// `wanted`, with a number if it has been given out already.
fn unused_label(wanted: String, bytes: usize, uses: &mut BTreeMap<String, usize>) -> String {
    let mut label = wanted.clone();
    while uses.contains_key(&label) {
        let count = uses.entry(wanted.clone()).or_default();
        *count += 1;
        let number = format!(" #{count}");
        label = format!("{}{number}", shorten(&wanted, bytes.saturating_sub(number.len())));
    }
    uses.insert(label.clone(), 1);
    label
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_the_functions_own() {
        assert_eq!(short_name("void transpose<16>(float*)"), "transpose");
        assert_eq!(short_name("at::(anonymous namespace)::fill(int*)"), "fill");
    }

    #[test]
    fn labels_show_where_names_differ() {
        let names = [
            "void lib::run<dense::Gemm>(int)",
            "void lib::run<grouped::Gemm>(int)",
            "a::f(int)",
            "a::f(int)",
        ];
        assert_eq!(
            distinct_names(&names, 60),
            ["run<…dense::Gemm>(int)", "run<…grouped::Gemm>(int)", "f", "f"]
        );
    }

    #[test]
    fn different_names_never_share_a_label() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = ["a::", "é", "Tile<64>, ", "_MT128", "(int)", "x", " #2"];
        let mut name =
            || (0..random.usize(1..30)).map(|_| words[random.usize(..words.len())]).collect::<String>();
        let names: BTreeSet<String> = (0..2000).map(|_| name()).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        for bytes in [12, 40, 72] {
            let labels = distinct_names(&names, bytes);
            assert!(labels.iter().all(|label| label.len() <= bytes));
            assert_eq!(labels.iter().collect::<BTreeSet<_>>().len(), names.len());
        }
    }
}
