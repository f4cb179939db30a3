//! Decides which topics, partitions and tables each database change goes to.
