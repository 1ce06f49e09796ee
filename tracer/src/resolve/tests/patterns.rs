//! Patterns against symbols, with no process.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::resolve::demangle::{Demangled, origin};
use crate::resolve::{Pattern, PatternError};

const LEGACY: &str = "_ZN3app4Pool4take17h0123456789abcdefE";
const LEGACY_TRAIT: &str =
    "_ZN60_$LT$app..Pool$LT$T$GT$$u20$as$u20$core..ops..drop..Drop$GT$4drop17h0123456789abcdefE";
const LEGACY_CLOSURE: &str = "_ZN3app4take28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE";
const V0: &str = "_RNvMCs1_3appNtB2_4Pool4take";
const V0_TRAIT: &str = "_RNvXCs1_3appNtB2_4PoolNtB2_4Heap5___get";
const V0_GENERIC: &str = "_RINvCs1_3app4takehEB2_";
/// Its return type has an expression that the demangler cannot parse.
const AWKWARD: &str = "_ZN3fmt10to_pointerIcEENSt11conditionalIXsrSt7is_sameIT_cE5valueEilE4typeEm";

fn matches(pattern: &Pattern, symbol: &str) -> bool {
    let (stem, _) = origin(symbol);
    symbol.contains(pattern.sieve.needle()) && pattern.may_match(&stem) && pattern.matches(&stem)
}

#[test]
fn symbols_match_as_their_languages_write_them() {
    for (pattern, symbol, expected) in [
        ("Pool::take", LEGACY, true),
        ("take", &format!("{LEGACY}.llvm.123"), true),
        ("Pool::drop", LEGACY_TRAIT, true),
        ("<Pool as Drop>::drop", LEGACY_TRAIT, true),
        ("<Pool as Heap>::drop", LEGACY_TRAIT, false),
        ("take", LEGACY_CLOSURE, false),
        ("take::{{closure}}", LEGACY_CLOSURE, true),
        ("app::Pool::take", V0, true),
        ("Pool::__get", V0_TRAIT, true),
        ("app::take", V0_GENERIC, true),
        ("take<u8>", V0_GENERIC, true),
        ("take::<u16>", V0_GENERIC, false),
        ("fmt::to_pointer", AWKWARD, true),
        ("std::string::size", "_ZNKSs4sizeEv", true),
        ("a::f", "_ZN1a12_GLOBAL__N_11fEv", true),
        ("A::operator bool", "_ZN1AcvbEv", true),
        ("operator<<", "_ZlsIiEvT_1A", true),
        ("operator<", "_ZlsIiEvT_1A", false),
        ("*new", "_Znwm", true),
        ("_ZN1A*", "_ZN1AcvbEv", true),
        ("float", "f", false),
        ("main.part", "main.part", true),
        ("main", "main.part", false),
        ("malloc(size_t)", "malloc", true),
        ("m?ll*", "malloc", true),
    ] {
        let verdict = matches(&pattern.parse().unwrap(), symbol);
        assert_eq!(verdict, expected, "{pattern} against {symbol}");
    }
}

#[test]
fn an_object_is_named_with_or_without_its_version() {
    let pattern: Pattern = "libc:malloc".parse().unwrap();
    assert!(pattern.admits("libc.so.6") && pattern.admits("libc-2.31.so"));
    assert!(!pattern.admits("libcrypto.so.3") && !pattern.admits("libc-client.so"));
}

#[test]
fn a_pattern_needs_a_function() {
    for text in ["", " ", "libc:", "::", "Pool::"] {
        let error = text.parse::<Pattern>().unwrap_err();
        assert_eq!(error, PatternError::NoFunction, "{text:?}");
    }
    assert_eq!(":f".parse::<Pattern>().unwrap_err(), PatternError::NoObject);
    let in_go: Pattern = "type:.eq.main.Key".parse().unwrap();
    assert!(in_go.object().is_none() && in_go.go.matches("type:.eq.main.Key"));
}

#[test]
fn an_exponentially_long_signature_is_left_out() {
    // Each parameter is `p<T, T>` of the one before.
    let doublings = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars();
    let doublings: String = doublings.map(|it| format!("S_IS{it}_S{it}_E")).collect();
    let symbol = format!("_Z1f1pIiiES_IS0_S0_E{doublings}");
    let Demangled { name, signature } = Demangled::of(&symbol);
    assert_eq!((&*name, &*signature), ("f", ""));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_pattern_parses_or_is_refused(
        text in r"(operator|::|_ZT|\[abi:| as |impl |const|\.cold|0x|\(\*|\[|\]|%2e|[<>(){}*?~ :.@éa1]){0,12}"
    ) {
        if let Ok(pattern) = text.parse::<Pattern>() {
            prop_assert_eq!(pattern.to_string(), text.trim());
            for symbol in [LEGACY_TRAIT, "_ZlsIiEvT_1A", &text] {
                matches(&pattern, symbol);
                pattern.go.matches(symbol);
            }
        }
    }
}
