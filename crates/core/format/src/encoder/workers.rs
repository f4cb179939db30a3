//! Encoding a list's rows with the help of a [`Pool`].

use std::sync::Arc;

use rowyard_model::{Delivered, MessageFormat, RowList, Stream, TABLES_AHEAD, prefetch};

use super::{Encoded, Encoder};
use crate::error::Result;
use crate::pool::{Piece, Pool, Prepared, Worker};
use crate::settings::FormatSettings;

impl Encoder {
    /// Starts workers, if a row's message in this format depends on that row alone. `settings` are
    /// those that the encoder was made with.
    pub fn with_workers(mut self, settings: &FormatSettings, workers: usize) -> Self {
        use MessageFormat::{CanalJson, DebeziumJson};
        let options = self.options;
        if matches!(options.format, CanalJson | DebeziumJson)
            && self.records.is_none()
            && !settings.is_ticdcs_debezium()
        {
            self.pool = Pool::new(workers, || Self::new(settings, options, None));
        }
        self
    }

    /// Lets the workers start on a list. Call it before [`nth_row`](Self::nth_row) for each list.
    #[inline]
    pub fn begin(&mut self, list: &RowList) {
        if !self.pool.has_threads() {
            return;
        }
        self.meet(list);
        // A worker would only add a copy to a message that is forwarded.
        let format = self.options.format;
        let is_forwarded = |row: Delivered<'_>| {
            row.verbatim && row.row.message().is_some_and(|it| it.format == Some(format))
        };
        if list.iter().next().is_some_and(is_forwarded) {
            self.pool.end();
        } else {
            self.pool.begin(list, self.now);
        }
    }

    /// As [`row`](Self::row), for the delivery at `index` of `list`. Ask in the list's order.
    #[inline]
    pub fn nth_row<'a>(
        &'a mut self,
        (list, index): (&RowList, usize),
        row: &Delivered<'a>,
    ) -> Result<Encoded<'a>> {
        if !self.pool.has(index) {
            if list.streams().len() > TABLES_AHEAD && index.is_multiple_of(TABLES_AHEAD) {
                self.look_ahead(list, index);
            }
            return self.row(list, row);
        }
        let encoded = |Prepared { key, value, tombstone, .. }: Prepared<'a>| Encoded {
            key,
            value,
            tombstone,
        };
        Ok(self.pool.messages(index).next().map(encoded).unwrap_or_default())
    }

    /// [Prefetches](prefetch) the streams and plans of the deliveries from `index` on.
    fn look_ahead(&self, list: &RowList, index: usize) {
        let coming = list.deliveries.iter().skip(index).take(TABLES_AHEAD);
        let coming = coming.filter_map(|delivery| list.streams().get(delivery.stream as usize));
        let mut streams: Vec<&Stream> = Vec::with_capacity(TABLES_AHEAD);
        streams.extend(coming.map(Arc::as_ref));
        streams.iter().copied().for_each(prefetch::<Stream>);
        self.format.prefetch(&streams);
    }
}

impl Worker for Encoder {
    fn encode(&mut self, list: &RowList, row: Delivered<'_>, now: u64, out: &mut Piece) -> bool {
        if self.batch.as_ptr() != Arc::as_ptr(&list.rows) || self.now != now {
            (self.batch, self.now, self.last) = (Arc::downgrade(&list.rows), now, None);
        }
        let Ok(Encoded { key, value, tombstone }) = self.row(list, &row) else { return false };
        let partition = row.partition_choice;
        out.push(Prepared { key, value, tombstone, headers: &[], partition, timestamp: None });
        true
    }
}
