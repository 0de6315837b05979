//! What a store must hold, as the sum of the events that have survived.

use std::collections::BTreeMap;

use apogee_message::Position;

pub(super) type Name = &'static str;

#[derive(Debug, Clone)]
pub(super) struct Sent {
    pub(super) topic: Name,
    pub(super) queue_id: u32,
    /// Also its key and the start of its body.
    pub(super) id: u32,
}

#[derive(Debug, Clone)]
pub(super) enum Event {
    CreateTopic(Name),
    DeleteTopic(Name),
    /// Also ends the wait of the timer or the transaction with that id.
    Enqueue(Sent, Position),
    Timer(Sent, u64),
    Half(Sent, Position),
    Cancel(u32),
    /// An offset that a snapshot may hold before the log does.
    MaybeOffset(Name, u64),
    Offset(Name, u64),
    Holder(Name, u32),
}

#[derive(Default)]
pub(super) struct Topic {
    pub(super) queues: [Vec<(u32, Position)>; 2],
    /// The values that the group's offset in the first queue may have.
    pub(super) offsets: Vec<Option<u64>>,
    pub(super) holder: Option<u32>,
}

#[derive(Default)]
pub(super) struct Model {
    /// Each event, with the end of its record.
    pub(super) history: Vec<(Position, Event)>,
    pub(super) topics: BTreeMap<Name, Topic>,
    pub(super) timers: BTreeMap<u32, (Sent, u64)>,
    pub(super) halves: BTreeMap<u32, (Sent, Position)>,
}

impl Model {
    pub(super) fn record(&mut self, end: Position, event: Event) {
        self.history.push((end, event.clone()));
        match event {
            Event::CreateTopic(name) => {
                self.topics.insert(name, Topic { offsets: vec![None], ..Topic::default() });
            }
            Event::DeleteTopic(name) => {
                self.topics.remove(name);
                self.timers.retain(|_, (sent, _)| sent.topic != name);
                self.halves.retain(|_, (sent, _)| sent.topic != name);
            }
            Event::Enqueue(sent, position) => {
                self.topic(sent.topic).queues[sent.queue_id as usize].push((sent.id, position));
                self.end_wait(sent.id);
            }
            Event::Timer(sent, due_ms) => drop(self.timers.insert(sent.id, (sent, due_ms))),
            Event::Half(sent, transaction) => drop(self.halves.insert(sent.id, (sent, transaction))),
            Event::Cancel(id) => self.end_wait(id),
            Event::MaybeOffset(name, offset) => self.topic(name).offsets.push(Some(offset)),
            Event::Offset(name, offset) => self.topic(name).offsets = vec![Some(offset)],
            Event::Holder(name, id) => self.topic(name).holder = Some(id),
        }
    }

    /// Forgets what lay past the end of the log.
    pub(super) fn cut(&mut self, log_end: Position) {
        for (end, event) in std::mem::take(self).history.into_iter().filter(|(end, _)| *end <= log_end) {
            self.record(end, event);
        }
    }

    fn topic(&mut self, name: Name) -> &mut Topic {
        self.topics.get_mut(name).unwrap()
    }

    fn end_wait(&mut self, id: u32) {
        self.timers.remove(&id);
        self.halves.remove(&id);
    }
}
