//! One source of a verification.

use rowyard_connector::Database;
use rowyard_route::internal::SourceRouter;

/// A source that is a database.
pub struct Reading<'a> {
    pub name: &'a str,
    pub router: SourceRouter,
    pub database: Box<dyn Database>,
}
