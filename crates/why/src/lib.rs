//! Names the root cause of a stuck Kubernetes workload.
