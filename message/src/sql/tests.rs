//! The outcomes in the tables are those of Apache RocketMQ 5.5.1.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::number::parse_double;
use super::{DEPTH_MAX, EXPRESSION_BYTES_MAX, SqlFilter};

use Outcome::{Failed, False, True, Unknown};

#[derive(Debug, PartialEq, Clone, Copy)]
enum Outcome {
    True,
    False,
    Unknown,
    Failed,
}

/// Checks rows of an expression, the text of the message's only property `a`, and the outcome.
#[track_caller]
fn check(rows: &[(&str, &str, Outcome)]) {
    for &(expression, a, expected) in rows {
        let filter = SqlFilter::parse(expression).unwrap_or_else(|error| panic!("{expression}: {error}"));
        let properties = |name: &str| (name == "a").then_some(a);
        let outcome = match filter.condition.truth(&properties) {
            Ok(Some(true)) => True,
            Ok(Some(false)) => False,
            Ok(None) => Unknown,
            Err(_) => Failed,
        };
        assert_eq!(outcome, expected, "{expression} where a is {a:?}");
        assert_eq!(filter.matches(properties), expected == True);
    }
}

fn refusal(expression: &str) -> String {
    SqlFilter::parse(expression).expect_err("should be refused").to_string()
}

#[test]
fn text_is_compared_exactly() {
    check(&[
        ("a = 'it''s'", "it's", True),
        ("a = 'x'", "X", False),
        ("A = 'x'", "x", Unknown),
        ("a <> '1'", "1.0", True),
        ("a in ('z', '红', 'b')", "红", True),
        ("a NOT IN ('z', 'b')", "b", False),
        ("(a) IN ('')", "", True),
        ("a CONTAINS 'b' AND a STARTSWITH 'a' AND a ENDSWITH 'c'", "abc", True),
        ("a NOT STARTSWITH 'b' AND a NOT ENDSWITH 'b'", "abc", True),
        ("a CONTAINS '' OR a NOT CONTAINS ''", "abc", False),
    ]);
}

#[test]
fn a_property_is_read_in_the_type_of_the_literal() {
    check(&[
        ("a = 1", "+01", True),
        ("a = 12", "１２", True),
        ("a > 1", "1.5", Failed),
        ("a > 1.0", "1.5", True),
        ("a = 1", " 1", Failed),
        ("a = 1.", " 1f ", True),
        ("a > 1", "2147483648", Failed),
        ("a > 1L", "2147483648", Failed),
        ("a > 2147483647", "2147483648", Failed),
        ("a < 2147483648", "-9223372036854775808", True),
        ("a = 9007199254740993", "9007199254740992", False),
        ("a BETWEEN -2 AND 2", "-2", True),
        ("a NOT BETWEEN 2 AND 1", "1", True),
        ("2 >= a", "2", True),
        ("a > 1e308", "NaN", True),
        ("a > .5", "inf", Failed),
        ("a = 12.0", "0x1.8p3", True),
        ("a <= a", "1e3", True),
        ("a <= a", "x", Failed),
        ("-a = -1", "1", Unknown),
    ]);
}

#[test]
fn booleans_are_read_only_on_the_left() {
    check(&[
        ("a = TRUE", "tRuE", True),
        ("a = FALSE", "anything", True),
        ("TRUE = a", "true", Failed),
        ("1 = TRUE", "", False),
        ("a", "true", False),
        ("NOT a", "true", True),
        ("NOT a = 1", "2", False),
        ("NOT (a = 1)", "2", True),
    ]);
}

#[test]
fn a_missing_property_is_unknown() {
    check(&[
        ("b = 1", "", Unknown),
        ("b <> 1", "", Unknown),
        ("1 = b", "", False),
        ("b = c", "", True),
        ("1 < b", "", Unknown),
        ("b NOT IN ('x')", "", Unknown),
        ("b NOT CONTAINS 'x'", "", False),
        ("b IS NULL AND a IS NOT NULL", "", True),
        ("b = 1 OR TRUE", "", True),
        ("b = 1 OR FALSE", "", Unknown),
        ("b = 1 AND FALSE", "", False),
        ("a BETWEEN b AND 1", "2", False),
        ("NULL", "", Unknown),
    ]);
}

#[test]
fn a_failure_counts_only_if_it_is_reached() {
    check(&[
        ("a = 'x' OR a > 1", "x", True),
        ("a > 1 OR a = 'x'", "x", Failed),
        ("NOT (a > 1)", "x", Failed),
        ("b > -(a > 1)", "x", Unknown),
        ("TRUE OR FALSE AND a > 1", "x", True),
    ]);
}

#[test]
fn comments_and_trailing_text_are_dropped() {
    check(&[
        ("a /* * */ = -- one\n 1", "1", True),
        ("a = --1", "1", True),
        ("a = 1 b #", "1", True),
        ("a = 1) AND FALSE", "1", True),
        ("a = 01", "1", False),
        ("a = 0L AND FALSE", "0", True),
        ("a LIKE 'x%'", "xy", False),
    ]);
    assert_eq!(SqlFilter::parse("a LIKE 'x%'").unwrap().ignored_from(), Some(3));
    assert_eq!(SqlFilter::parse("a = 1 /* all */ ").unwrap().ignored_from(), None);
}

#[test]
fn a_refusal_gives_cause_and_position() {
    assert_eq!(refusal("a = '红' AND"), "expected a property or a value, at character 12");
    for (expression, cause, position) in [
        ("", "expected a property", 1),
        ("a != 1", "unexpected '!'", 3),
        ("a.b = 1", "unexpected '.'", 2),
        ("a = \"x\"", "unexpected '\"'", 5),
        ("a = 'x", "string is not closed", 5),
        ("a = 1 /*/", "comment is not closed", 7),
        ("(a = 1", "closing parenthesis", 7),
        ("a NOT NULL", "expected BETWEEN", 7),
        ("a IN (1)", "single quotes", 7),
        ("a IN ()", "single quotes", 7),
        ("NOT a IN ('x')", "IN needs a property", 1),
        ("NOT a > 1", "can be ordered", 1),
        ("a > '1'", "can be ordered", 5),
        ("1 < a < 3", "can be ordered", 1),
        ("a = NULL", "use IS NULL", 5),
        ("TRUE = 1", "TRUE and FALSE", 1),
        ("a AND 1", "expected a condition", 7),
        ("a BETWEEN 2 AND 1.5", "lower bound", 11),
        ("a > 0.0", "written as 0", 5),
        ("a > 1e999", "too large", 5),
        ("a = -9223372036854775808", "too large", 6),
    ] {
        let error = SqlFilter::parse(expression).unwrap_err();
        assert!(error.to_string().contains(cause) && error.position() == position, "{expression}: {error}");
    }
}

#[test]
fn long_chains_and_lists_are_flat() {
    let join = |item: fn(u32) -> String, link| (0..50_000).map(item).collect::<Vec<_>>().join(link);
    let any = join(|n| format!("(a = {n})"), " OR ");
    let all = join(|n| format!("a <> {n}"), " AND ");
    let list = format!("a IN ({})", join(|n| format!("'{n}'"), ","));
    check(&[(&any, "49999", True), (&all, "49999", False), (&list, "49999", True), (&list, "50000", False)]);
}

#[test]
fn length_and_depth_are_limited() {
    assert!(refusal(&"红".repeat(EXPRESSION_BYTES_MAX / 2)).contains("longer than"));
    for (before, after) in [("(", ")"), ("NOT ", ""), ("+", ""), ("", " IS NULL"), ("(b OR ", ")")] {
        let nested = |depth| format!("{}a{}", before.repeat(depth), after.repeat(depth));
        assert!(!SqlFilter::parse(&nested(DEPTH_MAX)).unwrap().matches(|_| Some("x")));
        assert!(refusal(&nested(DEPTH_MAX + 1)).contains("nested more than"));
        assert!(refusal(&nested(100_000)).contains("nested more than"));
    }
}

#[test]
fn hexadecimal_doubles_round_to_even() {
    assert_eq!(parse_double("0x1.00000000000008p0"), Some(1.0));
    assert_eq!(parse_double("0x1.000000000000080000001p0"), Some(1.0 + f64::EPSILON));
    assert_eq!(parse_double("0x1p-1075"), Some(0.0));
    assert_eq!(parse_double("0x3p-1075"), Some(f64::from_bits(2)));
    assert_eq!(parse_double("-0x1p99999999999"), Some(f64::NEG_INFINITY));
    assert_eq!(parse_double("0x1"), None);
}

const PIECES: &str = "a|b|0|1.5|2e|3000000000|'|'红'|红|(|)|,|=|<>|<|-|+|/*|*/|\n| | NOT | AND | OR | IN \
                      | IS |NULL|TRUE| BETWEEN | CONTAINS ";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_evaluated_or_refused_within_its_length(
        pieces in prop::collection::vec(select(PIECES.split('|').collect::<Vec<_>>()), 0..10),
        value in "(0x)?[-+.0-9efp红]{0,6}",
    ) {
        let expression = pieces.concat();
        match SqlFilter::parse(&expression) {
            Ok(filter) => _ = filter.matches(|name| (name == "a").then_some(value.as_str())),
            Err(error) => prop_assert!(error.position() <= expression.chars().count() + 1),
        }
    }

    #[test]
    fn integers_order_as_numbers(value: i32, low in 0..i32::MAX, span in 0..i32::MAX) {
        let (high, text) = (low.saturating_add(span), value.to_string());
        let filter = SqlFilter::parse(&format!("a BETWEEN {low} AND {high}")).unwrap();
        prop_assert_eq!(filter.matches(|_| Some(&text)), (low..=high).contains(&value));
    }
}
