//! The patterns in settings, compiled.

use rowyard_connector::Error;
use rowyard_route::internal::JavaRegex;

pub(crate) fn patterns(
    key: &str,
    texts: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Vec<JavaRegex>, Error> {
    let refusal = |error: rowyard_route::Error| {
        Error::fatal(format!("{key}: {}", error.cause())).remedy(error.remedy())
    };
    texts.into_iter().map(|text| JavaRegex::ignoring_case(text.as_ref()).map_err(refusal)).collect()
}
