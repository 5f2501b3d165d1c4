//! Tests of the public interface, in one binary.

mod batch;
mod batch_norm;
mod build;
mod cut;
mod evaluate;
mod files;
mod head;
mod parameters;
mod storage;
mod structure;
