//! The names of all real keys, and the one that a misspelling most likely meant.

pub(crate) fn apache_keys() -> impl Iterator<Item = &'static str> {
    include_str!("apache_keys.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
}

/// The first of the closest names, unless even that one is too far off to be a slip.
pub(crate) fn nearest(key: &str, names: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    const KEY_BYTES_MAX: usize = 80;
    if key.len() > KEY_BYTES_MAX {
        return None;
    }
    let (key_letters, key_words) = (words(key).concat(), sorted_words(key));
    let edits = |name: &str| {
        // The second measure finds `aclEnable` from `enableAcl`.
        let in_order = strsim::osa_distance(&key_letters, &words(name).concat());
        in_order.min(1 + strsim::osa_distance(&key_words, &sorted_words(name)))
    };
    // On a tie, an unfinished name is the likelier slip: `brokerIP` means `brokerIP1`, not `brokerId`.
    let ranked = names.map(|name| (name, edits(name)));
    let (name, edits) = ranked.min_by_key(|&(name, edits)| (edits, !name.starts_with(key)))?;
    (edits <= name.len() / 3).then_some(name)
}

/// Splits `camelCase`, `snake_case` and `dotted.names` into lower-case words.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in name.chars() {
        if c.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(c.to_ascii_lowercase());
        previous = c;
    }
    spaced.split([' ', '_', '-', '.']).map(String::from).collect()
}

fn sorted_words(name: &str) -> String {
    let mut words = words(name);
    words.sort();
    words.concat()
}
