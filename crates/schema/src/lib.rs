//! MySQL DDL, the tracked catalog, the widest merge and row coercion.
