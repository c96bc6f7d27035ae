//! Taking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes the mutex even if a thread panicked while holding it, so that one crash does not lose the recorded data.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
