//! Takes the locks that a run's threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic elsewhere already ends the run, so a poisoned lock needs no second report.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
