//! Reading raw bytes as a binary log, with no server, for fuzzing.

use rowyard_model::{BATCH_BYTES, Rows, TableName};
use rowyard_schema::{Catalog, Lookup};

use crate::binlog::{Event, Framing, Layout, Payload, RowPlan, RowsEvent, Scratch, TableMap};
use crate::bytes::{Bytes, Malformed, Parsed, little_endian};
use crate::server::ServerInfo;
use crate::value::Charsets;

const MAGIC: &[u8] = b"\xfebin";
const UTF8MB4: u16 = 45;

/// Decodes the events of a binlog file as far as they make sense, and returns the number of rows.
/// Checksums are not verified, and columns are given whatever their table map does not say.
pub fn decode_binlog(file: &[u8]) -> usize {
    let mut decoder = Decoder { server: ServerInfo::with_collation(UTF8MB4), ..Decoder::default() };
    let (mut rest, mut framing) = (file.strip_prefix(MAGIC).unwrap_or(file), Framing::default());
    while let Some(size) = rest.get(9..13).map(little_endian).filter(|size| *size > 0)
        && let Some(event) = rest.split_off(..size as usize)
    {
        let _ = decoder.read(&mut framing, event, false);
    }
    decoder.count
}

#[derive(Default)]
struct Decoder {
    server: ServerInfo,
    table: Option<(Layout, RowPlan)>,
    batch: Rows,
    scratch: Scratch,
    count: usize,
}

impl Decoder {
    fn read(&mut self, framing: &mut Framing, event: &[u8], is_inner: bool) -> Parsed<()> {
        match framing.open(event, false)?.parse()? {
            Event::TableMap { body, .. } => self.table = self.plan(TableMap::parse(body, false)?),
            Event::Rows(event) => self.rows(&event)?,
            Event::Payload(body) if !is_inner => {
                let mut payload = Payload::open(body)?;
                while let Some(event) = payload.next_event()? {
                    self.read(&mut Framing::default(), event, true)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn plan(&self, map: TableMap<'_>) -> Option<(Layout, RowPlan)> {
        let names: Vec<String> = (0..map.columns.len()).map(|index| format!("c{index}")).collect();
        let mut map = map;
        for (column, name) in map.columns.iter_mut().zip(&names) {
            (column.name, column.collation) = (Some(name.as_bytes()), Some(UTF8MB4));
            column.labels.get_or_insert_with(|| vec![b"a", b"b"]);
        }
        let (name, charsets) = (TableName::new("s", "t"), Charsets::default());
        let mut catalog = Catalog::new(self.server.dialect());
        catalog.seed_table(&name, &map.create_statement(&self.server, &charsets)?);
        let Lookup::Tracked(table) = catalog.table(&name) else { return None };
        Some((Layout::of(&map), RowPlan::new(&map, &table, &self.server, &charsets).ok()?.ok()?))
    }

    fn rows(&mut self, event: &RowsEvent<'_>) -> Parsed<()> {
        let (layout, plan) = self.table.as_ref().ok_or(Malformed("rows without a table"))?;
        let data = event.rows()?;
        let mut rows = Bytes(&data);
        while !rows.is_empty() {
            let (mut row, out) = (rows, (&mut self.batch, 0));
            let decoded = plan.decode(layout, event, &mut row, out, &mut self.scratch);
            self.count += usize::from(decoded.is_ok());
            layout.skip(event, &mut rows)?;
            if self.batch.bytes() >= BATCH_BYTES {
                self.batch.take();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by MySQL 8.4: rows of most types, a partial JSON update and a compressed
    /// transaction.
    const LOG: &[u8] = include_bytes!("../tests/mysql-8.4.binlog");

    #[test]
    fn peeking_finds_the_table_maps_that_parsing_does() {
        let (mut rest, mut framing, mut maps) = (&LOG[MAGIC.len()..], Framing::default(), 0);
        while let Some(size) = rest.get(9..13).map(little_endian) {
            let event = rest.split_off(..size as usize).unwrap();
            let peeked = Framing::peek_table_map(event);
            if let Event::TableMap { body, .. } =
                framing.open(event, false).unwrap().parse().unwrap()
            {
                assert!(peeked.unwrap().starts_with(body));
                maps += 1;
            } else {
                assert_eq!(peeked, None);
            }
        }
        assert!(maps > 0);
    }

    #[test]
    fn a_real_log_decodes_and_no_damage_to_it_panics() {
        assert_eq!(decode_binlog(LOG), 4);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut damaged = LOG.to_vec();
            for _ in 0..rng.usize(1..8) {
                damaged[rng.usize(..LOG.len())] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
            }
            decode_binlog(&damaged);
        }
    }
}
