//! Names from the target, made fit for a terminal.

use std::collections::HashMap;

use crate::collect::FunctionInfo;

/// Spells out control characters, and those that reorder or hide text.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => printable.push(character),
            _ => printable.extend(character.escape_debug()),
        }
    }
    printable
}

/// Shortens a name to `width` characters: first its innermost template arguments, then its middle.
pub fn fit(name: &str, width: usize) -> String {
    let mut name = printable(name);
    for depth in (1..=4).rev() {
        if name.chars().count() > width {
            name = fold_templates(&name, depth);
        }
    }
    let length = name.chars().count();
    if length <= width {
        return name;
    }
    let head = width / 2;
    name.chars()
        .take(head)
        .chain(['…'])
        .chain(name.chars().skip(length + head + 1 - width))
        .collect()
}

/// Replaces what stands inside `depth` angle brackets by an ellipsis.
fn fold_templates(name: &str, depth: usize) -> String {
    let (mut folded, mut level) = (String::new(), 0usize);
    for character in name.chars() {
        level = level.saturating_sub((character == '>').into());
        if level < depth {
            folded.push(character);
        }
        // Rust's `<Type as Trait>` is the name itself, and `operator<` opens nothing.
        if character == '<' && folded != "<" && !folded.trim_end_matches('<').ends_with("operator")
        {
            level += 1;
            folded.extend((level == depth).then_some('…'));
        }
    }
    folded
}

/// For each function a label that no other has, with its object, within `width` characters.
pub fn labels<'a>(
    functions: impl Iterator<Item = &'a FunctionInfo> + Clone,
    width: usize,
) -> Vec<String> {
    let label = |function: &FunctionInfo, detail: usize| {
        let place = if detail == 2 {
            format!("+{:#x}", function.offset)
        } else {
            String::new()
        };
        let object = format!("  [{}{place}]", fit(&function.object, 30));
        let signature = if detail == 0 { "" } else { &function.signature };
        fit(
            &format!("{}{signature}", function.name),
            width - object.chars().count(),
        ) + &object
    };
    let mut labels: Vec<_> = functions
        .clone()
        .map(|function| label(function, 0))
        .collect();
    for detail in [1, 2] {
        let mut owners = HashMap::<String, &FunctionInfo>::new();
        let mut shared = std::collections::HashSet::new();
        for (text, function) in labels.iter().zip(functions.clone()) {
            if *owners.entry(text.clone()).or_insert(function) != function {
                shared.insert(text.clone());
            }
        }
        for (text, function) in labels.iter_mut().zip(functions.clone()) {
            if shared.contains(text) {
                *text = label(function, detail);
            }
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_stay_text() {
        assert_eq!(
            printable("a\x1b[2J\n\u{202e}é\"'"),
            "a\\u{1b}[2J\\n\\u{202e}é\"'"
        );
    }

    #[test]
    fn template_arguments_go_before_the_name_does() {
        let name = "std::vector<std::pair<int, long>, std::allocator<char>>::operator<<";
        assert_eq!(
            fit(name, 60),
            "std::vector<std::pair<…>, std::allocator<…>>::operator<<"
        );
        assert_eq!(fit(name, 30), "std::vector<…>::operator<<");
        assert_eq!(fit(name, 11), "std::…tor<<");
    }

    #[test]
    fn only_namesakes_get_more_detail() {
        let function = |name: &str, signature: &str, offset| FunctionInfo {
            name: name.into(),
            signature: signature.into(),
            object: "a".into(),
            offset,
            ..FunctionInfo::default()
        };
        let all = [
            function("f", "(int)", 1),
            function("f", "()", 2),
            function("f", "()", 3),
            function("g", "()", 4),
        ];
        assert_eq!(
            labels(all.iter(), 100),
            ["f(int)  [a]", "f()  [a+0x2]", "f()  [a+0x3]", "g  [a]"]
        );
    }
}
