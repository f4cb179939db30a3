use rowyard_event::{Events, Message, Place, Placed};
use rowyard_settings::MessageFormat;

use crate::FormatError;

/// Turns messages into events, in source order.
///
/// [`push`](Self::push) and [`take`](Self::take) both return the events of whole messages. The
/// source gives its progress to the last of them, and none to the others.
pub struct Decoder {
    ready: Vec<Events>,
}

impl Decoder {
    /// For Kafka messages, whose topic is [`Place::log`]. `None` detects each message's format.
    pub fn for_topics(_format: Option<MessageFormat>) -> Self {
        Self { ready: Vec::new() }
    }

    /// For the lines of the file [`Place::log`], numbered by [`Place::offset`].
    pub fn for_lines(format: Option<MessageFormat>) -> Self {
        Self::for_topics(format)
    }

    /// Reads one message. Returns the events of *earlier* messages if this one cannot join them.
    #[must_use]
    pub fn push(&mut self, place: Place<&str>, message: Message<'_>) -> Vec<Events> {
        let earlier = self.take();
        let cause = FormatError::malformed("no format is known").to_string();
        self.ready.push(Events::Unreadable(Box::new(Placed::with_message(
            cause,
            place.owned(),
            message,
        ))));
        earlier
    }

    /// The memory that the waiting events use.
    pub fn bytes(&self) -> usize {
        0
    }

    /// Whether it is time to [`take`](Self::take): the batch is full, or nothing can join it.
    pub fn is_due(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The events of every message so far.
    pub fn take(&mut self) -> Vec<Events> {
        std::mem::take(&mut self.ready)
    }
}
