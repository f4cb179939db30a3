//! The layouts of earlier JSON messages, so that a later one is compared instead of parsed.
//!
//! A layout is a sound message with some of its scalar values cut out. A text fits it if all other
//! bytes are the same, and the scanner takes what stands in each gap for one scalar. One scalar in
//! place of another changes neither validity nor structure, so the parser would accept that text,
//! and find the same members with only those values changed. Any other text is left to the parser.
//!
//! Layouts share their beginnings in a tree, so a message is read once however many there are. Each
//! path from the root to an end is the layout of one message.

use rowyard_model::json::{Scanner, Slice};

/// When the layouts take more, all are forgotten.
const KEPT_BYTES: usize = 2 << 20;
/// About what a gap takes, in the tree and in its layout's plan.
const GAP_BYTES: usize = 160;
/// Learning costs more than parsing, and some streams never repeat a layout. So after this many
/// messages, only one in as many is learnt.
const EAGER: usize = 64;

/// Layouts, each with a plan `T` for reading the messages that fit it.
pub(crate) struct Layouts<T> {
    /// The root first.
    steps: Vec<Step<T>>,
    bytes: usize,
    offers: usize,
}

struct Step<T> {
    fixed: Box<[u8]>,
    then: Then<T>,
}

enum Then<T> {
    /// A value, and then this step.
    Gap(usize),
    /// One of these steps, by its first byte.
    Fork(Vec<(u8, usize)>),
    End(Box<T>),
}

/// The scalars to cut out of a message, in its order.
pub(crate) struct Gaps(Vec<Slice>);

impl Gaps {
    /// `None` if one of the values is an array or an object.
    pub fn new(mut values: Vec<Slice>) -> Option<Self> {
        values.sort_unstable_by_key(|value| value.range().start);
        values.dedup();
        values.iter().all(|value| value.is_scalar()).then_some(Self(values))
    }

    /// Where [`Layouts::find`] puts what stands in the place of `value`.
    pub fn index(&self, value: Slice) -> Option<usize> {
        self.0.binary_search_by_key(&value.range().start, |gap| gap.range().start).ok()
    }

    /// The text before, between and after them.
    fn around<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let gaps = self.0.iter().map(|gap| gap.json_range());
        let starts = std::iter::once(0).chain(gaps.clone().map(|gap| gap.end));
        let ends = gaps.map(|gap| gap.start).chain([text.len()]);
        starts.zip(ends).map(|(start, end)| text.as_bytes().get(start..end).unwrap_or_default())
    }
}

impl<T> Default for Layouts<T> {
    fn default() -> Self {
        Self { steps: Vec::new(), bytes: 0, offers: 0 }
    }
}

impl<T> Layouts<T> {
    /// The plan of the layout that `text` fits. `values` are then what it has in the gaps.
    #[inline]
    pub fn find(&self, text: &str, values: &mut Vec<Slice>) -> Option<&T> {
        values.clear();
        let (mut step, mut at) = (self.steps.first()?, 0);
        loop {
            let end = at + step.fixed.len();
            if !is_same(text.as_bytes().get(at..end)?, &step.fixed) {
                return None;
            }
            at = end;
            let next = match &step.then {
                Then::Gap(next) => {
                    let value = Scanner::scalar_at(text, at)?;
                    at = value.json_range().end;
                    values.push(value);
                    *next
                }
                Then::Fork(branches) => branch(branches, *text.as_bytes().get(at)?)?,
                Then::End(plan) => return (at == text.len()).then_some(plan),
            };
            step = &self.steps[next];
        }
    }

    /// Whether to [learn](Self::learn) from this message, which had to be parsed.
    #[inline]
    pub fn wants(&mut self, text: &str) -> bool {
        self.offers = self.offers.wrapping_add(1);
        (self.offers < EAGER || self.offers.is_multiple_of(EAGER)) && text.len() < KEPT_BYTES / 8
    }

    /// Remembers a message that was parsed without error, unless its layout is known, or has a gap
    /// where a known one has fixed text, or the other way round.
    pub fn learn(&mut self, text: &str, gaps: &Gaps, plan: T) {
        if self.bytes > KEPT_BYTES {
            (self.steps, self.bytes) = (Vec::new(), 0);
        }
        let mut pieces = gaps.around(text);
        let Some(mut piece) = pieces.next().and_then(|first| self.branch_off(first, &mut pieces))
        else {
            return;
        };
        for next in pieces {
            self.steps.push(Step { fixed: piece.into(), then: Then::Gap(self.steps.len() + 1) });
            piece = next;
        }
        self.steps.push(Step { fixed: piece.into(), then: Then::End(Box::new(plan)) });
        self.bytes += text.len() + GAP_BYTES * gaps.0.len();
    }

    /// Follows the pieces through the tree, and where they leave it, adds a branch to the step that
    /// is pushed next. Returns that step's text.
    fn branch_off<'a>(
        &mut self,
        mut piece: &'a [u8],
        pieces: &mut impl Iterator<Item = &'a [u8]>,
    ) -> Option<&'a [u8]> {
        let mut at = 0;
        while let Some(step) = self.steps.get(at) {
            let common = step.fixed.iter().zip(piece).take_while(|(a, b)| a == b).count();
            piece = &piece[common..];
            if common < step.fixed.len() {
                piece.first()?;
                self.split(at, common);
            }
            let new = self.steps.len();
            at = match (&mut self.steps[at].then, piece.first()) {
                (Then::Gap(next), None) => {
                    piece = pieces.next()?;
                    *next
                }
                (Then::Fork(branches), Some(&byte)) => {
                    branch(branches, byte).unwrap_or_else(|| {
                        branches.push((byte, new));
                        new
                    })
                }
                _ => return None,
            };
        }
        Some(piece)
    }

    /// Ends a step after `length` bytes, in a fork whose one branch is the rest.
    fn split(&mut self, at: usize, length: usize) {
        let new = self.steps.len();
        let step = &mut self.steps[at];
        let fixed: Box<[u8]> = step.fixed[length..].into();
        step.fixed = step.fixed[..length].into();
        let then = std::mem::replace(&mut step.then, Then::Fork(vec![(fixed[0], new)]));
        self.steps.push(Step { fixed, then });
    }
}

#[inline]
fn branch(branches: &[(u8, usize)], byte: u8) -> Option<usize> {
    branches.iter().find(|(first, _)| *first == byte).map(|(_, step)| *step)
}

/// Compares texts of one length. Most are a member's name, too short to be worth a call.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    match b.len() {
        4..8 => ends::<4>(a, b),
        8..16 => ends::<8>(a, b),
        16..=32 => ends::<16>(a, b),
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Learns an array, with a gap for each element but `true`.
    fn learn(layouts: &mut Layouts<usize>, text: &str, plan: usize) {
        let (mut scanner, mut values) = (Scanner::new(text), Vec::new());
        assert!(scanner.open_array().unwrap());
        while scanner.element().unwrap() {
            values.push(scanner.slice().unwrap());
        }
        values.retain(|value| value.is_scalar() && value.json(text) != "true");
        layouts.learn(text, &Gaps::new(values).unwrap(), plan);
    }

    #[test]
    fn a_text_fits_only_with_one_scalar_in_each_gap() {
        let (mut layouts, mut values) = (Layouts::default(), Vec::new());
        for (plan, text) in ["[1,2]", "[1]", "[1,true]", "[1,2,{}]", "[3,4]"].iter().enumerate() {
            learn(&mut layouts, text, plan);
        }
        let mut find = |text: &'static str| {
            let plan = *layouts.find(text, &mut values)?;
            Some((plan, values.iter().map(|value| value.json(text)).collect::<Vec<_>>()))
        };
        assert_eq!(find(r#"["a\"",null]"#), Some((0, vec![r#""a\"""#, "null"])));
        assert_eq!(find("[-1.5e3]"), Some((1, vec!["-1.5e3"])));
        assert_eq!(find("[1,true]"), Some((0, vec!["1", "true"])));
        assert_eq!(find(r#"["",0,{}]"#), Some((3, vec![r#""""#, "0"])));
        for text in ["", "[1", "[1]]", "[01]", "[[]]", "[1,]", "[1,2,[]]", r#"["\x"]"#, "[nul]"] {
            assert_eq!(find(text), None, "{text}");
        }
    }

    #[test]
    fn layouts_that_never_repeat_take_bounded_memory() {
        let mut layouts = Layouts::default();
        let text =
            |number: usize| format!(r#"[0,{{"{number}{}":0}}]"#, "x".repeat(KEPT_BYTES / 16));
        (0..40).for_each(|number| learn(&mut layouts, &text(number), number));
        let find = |number| layouts.find(&text(number), &mut Vec::new()).copied();
        assert_eq!([0, 39].map(find), [None, Some(39)]);
    }
}
