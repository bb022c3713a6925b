//! Candor's HTTP front and its pool of language workers.
