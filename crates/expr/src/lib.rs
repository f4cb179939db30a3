//! SQL expressions and Go templates.
