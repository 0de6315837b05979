//! The tree of a parsed expression, and its evaluation.
//!
//! A condition is true, false or unknown (`None`). Apart from those it can fail, when a property cannot be read
//! as the type that it is compared with. Failure ends the whole evaluation, so the order of operands matters.

use std::cmp::Ordering;

use super::number::{Number, parse_double};

#[derive(Debug)]
pub(super) enum Expr {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<str>),
    Property(Box<str>),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    All(Box<[Expr]>),
    Any(Box<[Expr]>),
    Equal(Box<[Expr; 2]>),
    Order(Relation, Box<[Expr; 2]>),
    /// The value, the lower bound and the upper bound.
    Between(Box<[Expr; 3]>),
    /// `list` is sorted.
    In {
        property: Box<str>,
        list: Box<[Box<str>]>,
    },
    /// `negated` is not the same as `Not`: where there is nothing to search, both forms are false.
    Search {
        subject: Box<Expr>,
        place: Place,
        needle: Box<str>,
        negated: bool,
    },
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Relation {
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    Anywhere,
    Start,
    End,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
}

/// Two values that cannot be compared. The message is not selected.
pub(super) struct Mismatch;

type Truth = Result<Option<bool>, Mismatch>;

impl Expr {
    pub(super) fn truth<'p>(&self, properties: &impl Fn(&str) -> Option<&'p str>) -> Truth {
        Ok(match self {
            Self::Null | Self::Number(_) | Self::Text(_) | Self::Negate(_) => None,
            Self::Bool(value) => Some(*value),
            // A property is text, so by itself it is false even when it says "true".
            Self::Property(name) => properties(name).map(|_| false),
            Self::Not(inner) => inner.truth(properties)?.map(|truth| !truth),
            Self::All(terms) => decide(false, terms.iter().map(|term| term.truth(properties)))?,
            Self::Any(terms) => decide(true, terms.iter().map(|term| term.truth(properties)))?,
            Self::Equal(sides) => equal(sides[0].value(properties)?, sides[1].value(properties)?)?,
            Self::Order(relation, sides) => {
                relation.holds(sides[0].value(properties)?, &sides[1], properties)?
            }
            Self::Between(operands) => {
                let [value, low, high] = &**operands;
                let value = value.value(properties)?;
                let bounds = [(Relation::AtLeast, low), (Relation::AtMost, high)];
                decide(
                    false,
                    bounds.iter().map(|(relation, bound)| relation.holds(value, bound, properties)),
                )?
            }
            Self::In { property, list } => {
                properties(property).map(|text| list.binary_search_by(|item| (**item).cmp(text)).is_ok())
            }
            Self::Search { needle, .. } if needle.is_empty() => Some(false),
            Self::Search { subject, place, needle, negated } => match subject.value(properties)? {
                Value::Text(text) => Some(place.finds(needle, text) != *negated),
                _ => Some(false),
            },
        })
    }

    fn value<'v, 'p: 'v>(
        &'v self,
        properties: &impl Fn(&str) -> Option<&'p str>,
    ) -> Result<Value<'v>, Mismatch> {
        Ok(match self {
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(text),
            Self::Property(name) => properties(name).map_or(Value::Null, Value::Text),
            Self::Negate(inner) => match inner.value(properties)? {
                Value::Number(number) => Value::Number(number.negated()),
                // That includes every property, whatever its text.
                _ => Value::Null,
            },
            _ => self.truth(properties)?.map_or(Value::Null, Value::Bool),
        })
    }
}

/// Three-valued `AND` if `decisive` is false, and `OR` if it is true. Stops at the first decisive term.
fn decide(decisive: bool, terms: impl Iterator<Item = Truth>) -> Truth {
    let mut outcome = Some(!decisive);
    for term in terms {
        match term? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => outcome = None,
        }
    }
    Ok(outcome)
}

/// Not symmetric, in nulls or in booleans. `IS NULL` is this too, with null on the right.
fn equal(left: Value, right: Value) -> Truth {
    Ok(Some(match (left, right) {
        (Value::Null, Value::Null) => true,
        (Value::Null, _) => return Ok(None),
        (_, Value::Null) => false,
        (Value::Text(left), Value::Text(right)) => left == right,
        (Value::Bool(left), Value::Bool(right)) => left == right,
        (Value::Text(text), Value::Bool(flag)) => text.eq_ignore_ascii_case("true") == flag,
        (Value::Bool(_), Value::Number(_)) | (Value::Number(_), Value::Bool(_)) => false,
        _ => compare_as_numbers(left, right).ok_or(Mismatch)?.is_eq(),
    }))
}

fn compare_as_numbers(left: Value, right: Value) -> Option<Ordering> {
    Some(match (left, right) {
        (Value::Text(left), Value::Number(right)) => right.parse_alike(left)?.compare(right),
        (Value::Number(left), Value::Text(right)) => left.compare(left.parse_alike(right)?),
        (Value::Number(left), Value::Number(right)) => left.compare(right),
        (Value::Text(left), Value::Text(right)) => parse_double(left)?.total_cmp(&parse_double(right)?),
        _ => return None,
    })
}

impl Relation {
    /// `right` is evaluated, and so can fail, only if `left` is not null.
    fn holds<'p>(self, left: Value, right: &Expr, properties: &impl Fn(&str) -> Option<&'p str>) -> Truth {
        if matches!(left, Value::Null) {
            return Ok(None);
        }
        let order = match right.value(properties)? {
            Value::Null => return Ok(None),
            right => compare_as_numbers(left, right).ok_or(Mismatch)?,
        };
        Ok(Some(match self {
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }))
    }
}

impl Place {
    fn finds(self, needle: &str, text: &str) -> bool {
        match self {
            Self::Anywhere => text.contains(needle),
            Self::Start => text.starts_with(needle),
            Self::End => text.ends_with(needle),
        }
    }
}
