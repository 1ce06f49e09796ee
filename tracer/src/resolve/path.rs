//! Splits a qualified name, typed or demangled, into components that can be compared.

/// A qualified name, without what varies between ways of writing it.
#[derive(Clone, Debug, Default)]
pub struct Path {
    pub components: Vec<Component>,
    /// The `Trait` of Rust's `<Type as Trait>::method`, whose components are `Type::method`.
    pub as_trait: Vec<Component>,
}

/// A namespace, a type or a function.
#[derive(Clone, Debug)]
pub struct Component {
    /// Without spaces or ABI tags: `allocate`, `~Foo`, `operatornew[]`.
    pub name: String,
    /// The template arguments in their brackets, or nothing.
    pub arguments: String,
}

impl Path {
    pub fn parse(text: &str) -> Self {
        let mut path = Self::default();
        for piece in split_outside_brackets(text, "::") {
            path.push(piece.trim());
        }
        path
    }

    fn push(&mut self, piece: &str) {
        let Some(inner) = piece.strip_prefix('<').and_then(|it| it.strip_suffix('>')) else {
            return self.components.extend(Component::parse(piece));
        };
        let (self_type, as_trait) = match (inner.strip_prefix("impl "), self.components.last_mut())
        {
            (Some(block), _) => match split_outside_brackets(block, " for ")[..] {
                [as_trait, self_type] => (self_type, as_trait),
                _ => (block, ""),
            },
            (None, Some(generic)) => return generic.arguments = canonical(piece),
            (None, None) => match split_outside_brackets(inner, " as ")[..] {
                [self_type, as_trait] => (self_type, as_trait),
                _ => (inner, ""),
            },
        };
        let components = |text| {
            let pieces = split_outside_brackets(text, "::").into_iter();
            pieces.filter_map(Component::parse)
        };
        let self_type = self_type.trim_start_matches('&').trim_start_matches("mut ");
        self.components.extend(components(self_type));
        self.as_trait = components(as_trait).collect();
    }
}

impl Component {
    fn parse(piece: &str) -> Option<Self> {
        let mut piece = piece.trim().to_owned();
        while let Some(start) = piece.find("[abi:") {
            let end = piece[start..]
                .find(']')
                .map_or(piece.len(), |it| start + it + 1);
            piece.replace_range(start..end, "");
        }
        // The function around a lambda or a local class is written with its parameters.
        let (piece, _) = split_signature(&piece);
        let name_start = operator_length(piece);
        let arguments = piece[name_start..]
            .find('<')
            .filter(|_| !piece.starts_with('{'));
        let (name, arguments) = piece.split_at(arguments.map_or(piece.len(), |it| name_start + it));
        (!piece.is_empty()).then(|| Self {
            name: canonical(name),
            arguments: canonical(arguments),
        })
    }

    /// What follows the keyword, if this is an operator of the language such as `+` or `new`.
    pub fn operator(&self) -> Option<(&'static str, &'static [&'static str])> {
        let token = self.name.strip_prefix("operator")?;
        OPERATORS.iter().copied().find(|(it, _)| *it == token)
    }

    pub fn is_glob(&self) -> bool {
        self.operator().is_none() && self.name.contains(['*', '?'])
    }

    /// Whether source code leaves this namespace out.
    pub fn is_implicit(&self) -> bool {
        self.name == "(anonymousnamespace)" || is_inline_namespace(&self.name)
    }
}

/// Each operator with its codes in mangled names. One that starts another comes after it.
#[rustfmt::skip]
const OPERATORS: &[(&str, &[&str])] = &[
    ("new[]", &["na"]), ("new", &["nw"]), ("delete[]", &["da"]), ("delete", &["dl"]),
    ("co_await", &["aw"]), ("()", &["cl"]), ("[]", &["ix"]), ("->*", &["pm"]), ("->", &["pt"]),
    ("<=>", &["ss"]), ("<<=", &["lS"]), (">>=", &["rS"]), ("<<", &["ls"]), (">>", &["rs"]),
    ("<=", &["le"]), (">=", &["ge"]), ("==", &["eq"]), ("!=", &["ne"]), ("&&", &["aa"]),
    ("||", &["oo"]), ("++", &["pp"]), ("--", &["mm"]), ("+=", &["pL"]), ("-=", &["mI"]),
    ("*=", &["mL"]), ("/=", &["dV"]), ("%=", &["rM"]), ("&=", &["aN"]), ("|=", &["oR"]),
    ("^=", &["eO"]), ("+", &["pl", "ps"]), ("-", &["mi", "ng"]), ("*", &["ml", "de"]),
    ("&", &["an", "ad"]), ("/", &["dv"]), ("%", &["rm"]), ("|", &["or"]), ("^", &["eo"]),
    ("~", &["co"]), ("!", &["nt"]), ("=", &["aS"]), ("<", &["lt"]), (">", &["gt"]), (",", &["cm"]),
];

/// The length of the `operator<<` or the like that `text` starts with, or zero.
fn operator_length(text: &str) -> usize {
    let Some(rest) = text.strip_prefix("operator").map(str::trim_start) else {
        return 0;
    };
    let token = OPERATORS.iter().find(|(token, _)| rest.starts_with(token));
    token.map_or(0, |(token, _)| text.len() - rest.len() + token.len())
}

/// Symbols do not say which namespaces are inline, so this goes by the customary names:
/// `__cxx11`, `__1`, `_V2`, `v15_2_0`.
fn is_inline_namespace(name: &str) -> bool {
    let prefixes = ["__cxx", "__ndk", "__", "_V", "v", "lts_"];
    let mut versions = prefixes.iter().filter_map(|it| name.strip_prefix(it));
    versions.any(|it| !it.is_empty() && it.bytes().all(|c| c.is_ascii_digit() || c == b'_'))
}

pub fn is_identifier_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Writes a name or a list of types in one way: no spaces, no inline namespaces, and a leading
/// `const` behind its type, where the demangler puts it.
pub fn canonical(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    // For each type that is still open, the depth at which it owes a `const`.
    let mut owed = Vec::new();
    let mut depth = 0_isize;
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c| !is_identifier_char(c)).unwrap_or(rest.len());
        let (token, after) = rest.split_at(word.max(first.len_utf8()));
        rest = after;
        if "*&,)>".contains(first) && owed.pop_if(|it| *it == depth).is_some() {
            out.push_str("const");
        }
        depth += isize::from("(<".contains(first)) - isize::from(")>".contains(first));
        match rest.strip_prefix("::") {
            Some(after) if is_inline_namespace(token) => rest = after,
            _ if token == "const" && out.ends_with(['(', '<', ',']) => owed.push(depth),
            _ if first.is_whitespace() => {}
            _ => out.push_str(token),
        }
    }
    out
}

/// Splits `f(int) const` into `f` and `(int) const`.
pub fn split_signature(text: &str) -> (&str, &str) {
    let start = || {
        let close = text.rfind(')')?;
        let mut qualifiers = text[close + 1..].split([' ', '&']);
        if !qualifiers.all(|word| matches!(word, "" | "const" | "volatile" | "restrict")) {
            return None;
        }
        let mut depth = 0;
        let open = text.as_bytes()[..=close].iter().rposition(|&byte| {
            depth += i32::from(byte == b')') - i32::from(byte == b'(');
            depth == 0
        })?;
        let name = text[..open].trim_end();
        let before_keyword = name.strip_suffix("operator");
        let is_call_operator = before_keyword.is_some_and(|it| !it.ends_with(is_identifier_char));
        (!name.is_empty() && !is_call_operator).then_some(open)
    };
    text.split_at(start().unwrap_or(text.len()))
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let bytes = text.as_bytes();
    let mut pieces = Vec::new();
    // Inside other brackets, `<` and `>` may be comparisons, which do not pair up.
    let (mut angles, mut others) = (0_u32, 0_u32);
    let (mut start, mut at) = (0, 0);
    while let Some(&byte) = bytes.get(at) {
        let starts_word = at == 0 || !is_identifier_char(bytes[at - 1].into());
        let mut step = 1;
        match byte {
            _ if angles + others == 0 && bytes[at..].starts_with(separator.as_bytes()) => {
                pieces.push(&text[start..at]);
                step = separator.len();
                start = at + step;
            }
            b'o' if starts_word => step = operator_length(&text[at..]).max(1),
            b'-' if bytes.get(at + 1) == Some(&b'>') => step = 2,
            b'(' | b'[' | b'{' => others += 1,
            b')' | b']' | b'}' => others = others.saturating_sub(1),
            b'<' if others == 0 => angles += 1,
            b'>' if others == 0 => angles = angles.saturating_sub(1),
            _ => {}
        }
        at += step;
    }
    pieces.push(&text[start..]);
    pieces
}
