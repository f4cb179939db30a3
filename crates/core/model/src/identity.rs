use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

const FIRST_SWEEP: usize = 256;

/// Remembers a plan for each shared value, such as a schema, by the value's address.
///
/// Plans of values that no longer exist are dropped as the map grows, so a plan must not hold an
/// `Arc` of its own key.
pub struct ByIdentity<K, V> {
    /// The `Weak` keeps the address from being reused while its entry is here.
    plans: HashMap<usize, (Weak<K>, V)>,
    sweep_at: usize,
}

impl<K, V> Default for ByIdentity<K, V> {
    fn default() -> Self {
        Self { plans: HashMap::default(), sweep_at: FIRST_SWEEP }
    }
}

impl<K, V> ByIdentity<K, V> {
    /// The plan for `key`, made on first sight.
    #[inline]
    pub fn get(&mut self, key: &Arc<K>, make: impl FnOnce() -> V) -> &mut V {
        let Ok(plan) = self.try_get(key, || Ok::<V, std::convert::Infallible>(make()));
        plan
    }

    /// As [`get`](Self::get); a failure is not remembered.
    #[inline]
    pub fn try_get<E>(
        &mut self,
        key: &Arc<K>,
        make: impl FnOnce() -> Result<V, E>,
    ) -> Result<&mut V, E> {
        if self.plans.len() >= self.sweep_at {
            self.plans.retain(|_, (key, _)| key.strong_count() > 0);
            self.sweep_at = FIRST_SWEEP.max(2 * self.plans.len());
        }
        Ok(match self.plans.entry(Arc::as_ptr(key).addr()) {
            Entry::Occupied(entry) => &mut entry.into_mut().1,
            Entry::Vacant(entry) => &mut entry.insert((Arc::downgrade(key), make()?)).1,
        })
    }

    /// The plan for `key`, if it has one.
    #[inline]
    pub fn find(&self, key: &Arc<K>) -> Option<&V> {
        self.plans.get(&Arc::as_ptr(key).addr()).map(|(_, plan)| plan)
    }

    /// Forgets the plans that fail the test.
    pub fn retain(&mut self, keeps: impl Fn(&V) -> bool) {
        self.plans.retain(|_, (_, plan)| keeps(plan));
    }

    /// Forgets every plan.
    pub fn clear(&mut self) {
        self.plans.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_live_plans_and_drops_dead_ones() {
        let mut plans = ByIdentity::default();
        let live = Arc::new(0);
        plans.get(&live, || 7);
        for number in 0..10_000 {
            assert_eq!(*plans.get(&Arc::new(0), || number), number);
        }
        assert_eq!(*plans.get(&live, || 8), 7);
        assert!(plans.plans.len() <= FIRST_SWEEP);
        let other = Arc::new(0);
        plans.get(&other, || 9);
        plans.retain(|plan| *plan == 9);
        assert_eq!((plans.find(&live), plans.find(&other)), (None, Some(&9)));
    }
}
