//! Puts a function's code, interpreter and dependencies on disk.
