//! Types shared with BPF.
