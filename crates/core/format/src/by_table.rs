use foldhash::HashMap;

/// Duplicates of one table's messages can be on either side of a schema change, so a few are kept.
const KEPT_VERSIONS: usize = 16;

/// The recent versions of each table, the one used last first. Finding them allocates nothing.
pub(crate) struct ByTable<V>(HashMap<Box<str>, HashMap<Box<str>, Vec<V>>>);

impl<V> Default for ByTable<V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<V> ByTable<V> {
    #[inline]
    pub fn latest(&self, schema: &str, table: &str) -> Option<&V> {
        self.0.get(schema)?.get(table)?.first()
    }

    #[inline]
    pub fn latest_mut(&mut self, schema: &str, table: &str) -> Option<&mut V> {
        self.0.get_mut(schema)?.get_mut(table)?.first_mut()
    }

    /// Calls `then` with the version that `fits`, which is made from the latest if there is none.
    #[inline]
    pub fn with<T, E>(
        &mut self,
        (schema, table): (&str, &str),
        fits: impl Fn(&V) -> bool,
        make: impl FnOnce(Option<&V>) -> Result<V, E>,
        then: impl FnOnce(&mut V) -> Result<T, E>,
    ) -> Result<T, E> {
        let versions = match self.0.get_mut(schema).and_then(|tables| tables.get_mut(table)) {
            Some(versions) => versions,
            None => self.0.entry(schema.into()).or_default().entry(table.into()).or_default(),
        };
        then(recall(versions, fits, make)?)
    }
}

/// Moves the version that `fits`, or else a new one, to the front.
#[inline]
pub(crate) fn recall<V, E>(
    versions: &mut Vec<V>,
    fits: impl Fn(&V) -> bool,
    make: impl FnOnce(Option<&V>) -> Result<V, E>,
) -> Result<&mut V, E> {
    match versions.iter().position(fits) {
        Some(0) => {}
        Some(index) => versions[..=index].rotate_right(1),
        None => {
            let version = make(versions.first())?;
            versions.truncate(KEPT_VERSIONS - 1);
            versions.reserve_exact(1);
            versions.insert(0, version);
        }
    }
    Ok(&mut versions[0])
}
