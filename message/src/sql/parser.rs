//! Builds the tree, and refuses operands that can never fit their operator.
//!
//! ```text
//! any        = all {OR all}
//! all        = equality {AND equality}
//! equality   = comparison {("=" | "<>") comparison | IS [NOT] NULL}
//! comparison = unary {("<" | "<=" | ">" | ">=") unary | [NOT] test}
//! test       = BETWEEN unary AND unary | IN "(" text {"," text} ")" | (CONTAINS | STARTSWITH | ENDSWITH) text
//! unary      = ("+" | "-" | NOT) unary | "(" any ")" | literal | name
//! ```
//!
//! Unlike in SQL, a leading `NOT` binds tighter than any comparison.

use super::expr::{Expr, Place, Relation};
use super::lexer::{Kind, Lexer, Token};
use super::number::Number;
use super::{Cause, DEPTH_MAX, Refusal};

type Parsed<T = Node> = Result<T, Refusal>;

/// Returns the condition at the start of `source`, and the offset of the first token after it.
pub(super) fn parse(source: &str) -> Parsed<(Expr, usize)> {
    let mut lexer = Lexer::new(source);
    let mut parser = Parser { token: lexer.next_token()?, lexer, depth: 0 };
    Ok((parser.any()?.condition()?.expr, parser.token.offset))
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    /// The next token, not yet taken.
    token: Token<'a>,
    /// Parentheses and prefixes that are open.
    depth: usize,
}

impl<'a> Parser<'a> {
    fn any(&mut self) -> Parsed {
        self.chain(Kind::Or, Self::all, Expr::Any)
    }

    fn all(&mut self) -> Parsed {
        self.chain(Kind::And, Self::equality, Expr::All)
    }

    fn chain(&mut self, link: Kind, term: fn(&mut Self) -> Parsed, join: fn(Box<[Expr]>) -> Expr) -> Parsed {
        let first = term(self)?;
        if self.token.kind != link {
            return Ok(first);
        }
        let Node { expr, offset, mut height } = first.condition()?;
        let mut terms = vec![expr];
        while self.take_if(link)? {
            let next = term(self)?.condition()?;
            height = height.max(next.height);
            terms.push(next.expr);
        }
        Node::above(height, offset, join(terms.into()))
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        while matches!(self.token.kind, Kind::Equal | Kind::NotEqual | Kind::Is) {
            let operator = self.take()?.kind;
            let (right, negated) = if operator == Kind::Is {
                let negated = self.take_if(Kind::Not)?;
                (Node::leaf(self.expect(Kind::Null, "NULL")?.offset, Expr::Null), negated)
            } else {
                let right = self.comparison()?;
                check_equatable(&left, &right)?;
                (right, operator == Kind::NotEqual)
            };
            left = Node::join([left, right], |sides| Expr::Equal(sides.into()))?.not_if(negated)?;
        }
        Ok(left)
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        loop {
            let negated = self.take_if(Kind::Not)?;
            left = match (self.token.kind, negated) {
                (Kind::Less, false) => self.order(left, Relation::Less),
                (Kind::AtMost, false) => self.order(left, Relation::AtMost),
                (Kind::Greater, false) => self.order(left, Relation::Greater),
                (Kind::AtLeast, false) => self.order(left, Relation::AtLeast),
                (Kind::Between, _) => self.between(left, negated),
                (Kind::In, _) => self.list(left, negated),
                (Kind::Contains, _) => self.search(left, Place::Anywhere, negated),
                (Kind::StartsWith, _) => self.search(left, Place::Start, negated),
                (Kind::EndsWith, _) => self.search(left, Place::End, negated),
                (_, true) => Err(self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH")),
                (_, false) => return Ok(left),
            }?;
        }
    }

    fn order(&mut self, left: Node, relation: Relation) -> Parsed {
        self.take()?;
        Node::join([left.ordered()?, self.unary()?.ordered()?], |sides| Expr::Order(relation, sides.into()))
    }

    fn between(&mut self, value: Node, negated: bool) -> Parsed {
        self.take()?;
        let low = self.unary()?.ordered()?;
        self.expect(Kind::And, "AND")?;
        let high = self.unary()?.ordered()?;
        // Bounds with a minus sign, and those of NOT BETWEEN, escape this check in Apache too.
        if let (Expr::Number(from), Expr::Number(to), false) = (&low.expr, &high.expr, negated)
            && from.compare(*to).is_gt()
        {
            return Err(Cause::EmptyRange.at(low.offset));
        }
        Node::join([value.ordered()?, low, high], |operands| Expr::Between(operands.into()))?.not_if(negated)
    }

    fn list(&mut self, left: Node, negated: bool) -> Parsed {
        let Expr::Property(property) = left.expr else { return Err(Cause::NotProperty.at(left.offset)) };
        self.take()?;
        self.expect(Kind::Open, "an opening parenthesis")?;
        let mut list = vec![self.text()?];
        while self.take_if(Kind::Comma)? {
            list.push(self.text()?);
        }
        self.expect(Kind::Close, "a comma or a closing parenthesis")?;
        list.sort_unstable();
        Node::leaf(left.offset, Expr::In { property, list: list.into() }).not_if(negated)
    }

    fn search(&mut self, left: Node, place: Place, negated: bool) -> Parsed {
        self.take()?;
        let needle = self.text()?;
        Node::join([left], |[subject]| Expr::Search { subject: subject.into(), place, needle, negated })
    }

    fn unary(&mut self) -> Parsed {
        let Token { kind, offset, .. } = self.token;
        if !matches!(kind, Kind::Plus | Kind::Minus | Kind::Not | Kind::Open) {
            return self.atom();
        }
        if self.depth == DEPTH_MAX {
            return Err(Cause::TooDeep.at(offset));
        }
        self.take()?;
        self.depth += 1;
        let inner = if kind == Kind::Open { self.any() } else { self.unary() }?;
        self.depth -= 1;
        match kind {
            Kind::Minus => Node::above(inner.height, offset, Expr::Negate(inner.expr.into())),
            Kind::Not => Node::above(inner.height, offset, Expr::Not(inner.condition()?.expr.into())),
            Kind::Open => self.expect(Kind::Close, "a closing parenthesis").map(|_| inner),
            _ => Ok(inner),
        }
    }

    fn atom(&mut self) -> Parsed {
        let Token { kind, text, offset } = self.token;
        let expr = match kind {
            Kind::Name => Expr::Property(text.into()),
            Kind::Text => Expr::Text(unquote(text)),
            Kind::Integer => Expr::Number(integer(text).map_err(|cause| cause.at(offset))?),
            Kind::Decimal => Expr::Number(decimal(text).map_err(|cause| cause.at(offset))?),
            Kind::True => Expr::Bool(true),
            Kind::False => Expr::Bool(false),
            Kind::Null => Expr::Null,
            _ => return Err(self.expected("a property or a value")),
        };
        self.take()?;
        Ok(Node::leaf(offset, expr))
    }

    fn text(&mut self) -> Parsed<Box<str>> {
        Ok(unquote(self.expect(Kind::Text, "a string in single quotes")?.text))
    }

    fn take(&mut self) -> Parsed<Token<'a>> {
        Ok(std::mem::replace(&mut self.token, self.lexer.next_token()?))
    }

    fn take_if(&mut self, kind: Kind) -> Parsed<bool> {
        if self.token.kind == kind { self.take().map(|_| true) } else { Ok(false) }
    }

    fn expect(&mut self, kind: Kind, what: &'static str) -> Parsed<Token<'a>> {
        if self.token.kind == kind { self.take() } else { Err(self.expected(what)) }
    }

    fn expected(&self, what: &'static str) -> Refusal {
        Cause::Expected(what).at(self.token.offset)
    }
}

/// A subtree, with where it starts and how tall it is.
struct Node {
    expr: Expr,
    offset: usize,
    /// Bounded apart from the parser's depth, since `a = b = c …` grows tall without any parentheses.
    height: usize,
}

impl Node {
    fn leaf(offset: usize, expr: Expr) -> Self {
        Self { expr, offset, height: 0 }
    }

    fn above(operand_height: usize, offset: usize, expr: Expr) -> Parsed {
        if operand_height == DEPTH_MAX {
            return Err(Cause::TooDeep.at(offset));
        }
        Ok(Self { expr, offset, height: operand_height + 1 })
    }

    fn join<const N: usize>(operands: [Self; N], build: impl FnOnce([Expr; N]) -> Expr) -> Parsed {
        let height = operands.iter().map(|operand| operand.height).max().unwrap_or(0);
        Self::above(height, operands[0].offset, build(operands.map(|operand| operand.expr)))
    }

    fn not_if(self, negated: bool) -> Parsed {
        if negated { Self::join([self], |[inner]| Expr::Not(inner.into())) } else { Ok(self) }
    }

    fn condition(self) -> Parsed {
        match self.expr {
            Expr::Number(_) | Expr::Text(_) | Expr::Negate(_) => Err(Cause::NotCondition.at(self.offset)),
            _ => Ok(self),
        }
    }

    fn ordered(self) -> Parsed {
        match self.expr {
            Expr::Number(_) | Expr::Property(_) | Expr::Negate(_) => Ok(self),
            _ => Err(Cause::NotOrdered.at(self.offset)),
        }
    }
}

fn check_equatable(left: &Node, right: &Node) -> Parsed<()> {
    match (&left.expr, &right.expr) {
        (Expr::Null, _) => Err(Cause::NullCompared.at(left.offset)),
        (_, Expr::Null) => Err(Cause::NullCompared.at(right.offset)),
        (Expr::Bool(_), Expr::Number(_) | Expr::Text(_)) => Err(Cause::BooleanCompared.at(left.offset)),
        _ => Ok(()),
    }
}

fn unquote(literal: &str) -> Box<str> {
    literal[1..literal.len() - 1].replace("''", "'").into()
}

/// The size alone decides the type; the suffix `L` changes nothing.
fn integer(literal: &str) -> Result<Number, Cause> {
    let value: i64 = literal.trim_end_matches(['l', 'L']).parse().map_err(|_| Cause::NumberTooLarge)?;
    Ok(value.try_into().map_or(Number::Long(value), Number::Int))
}

fn decimal(literal: &str) -> Result<Number, Cause> {
    match literal.parse::<f64>() {
        // Apache takes it for an underflow.
        Ok(0.0) => Err(Cause::DecimalZero),
        Ok(value) if value.is_finite() => Ok(Number::Double(value)),
        _ => Err(Cause::NumberTooLarge),
    }
}
