//! Which rights each request needs, as in Kafka. A request cannot be decoded without a rule here.
//!
//! A rule runs before the handler. It refuses the whole request, or takes out the parts that are not allowed and amends
//! the reply afterwards. A name that may not be described is refused alike, whether or not it exists.

mod cluster;
mod groups;
mod ordlog;
mod records;
mod refusals;
mod topics;

use ordlog_protocol::{ErrorCode, Request};

pub use records::fetch;
pub use refusals::Refusable;

use crate::access::Rights;

pub type Amendment<T> = Option<Box<dyn FnOnce(&mut T, &Rights) + Send + Sync>>;
/// The error is the whole reply.
pub type Ruling<T> = Result<Amendment<T>, Box<T>>;

pub trait Guarded: Request {
    fn screen(&mut self, rights: &Rights, version: i16) -> Ruling<Self::Response>;
}

/// Each rule is written as `Request: |request, rights| ruling;`, and may take the version too.
macro_rules! rules {
    ($($type:ty: |$request:pat_param, $rights:pat_param $(, $version:ident)?| $ruling:expr;)*) => {$(
        impl super::Guarded for $type {
            fn screen(&mut self, $rights: &crate::access::Rights, _version: i16) -> super::Ruling<Self::Response> {
                let $request = self;
                $(let $version = _version;)?
                $ruling
            }
        }
    )*};
}
use rules;

/// For a request that needs one right, and whose reply has one error code.
macro_rules! whole {
    ($need:expr) => {
        match $need {
            Ok(()) => Ok(None),
            Err(error) => Err(Box::new(Self::Response::default().with_error_code(error.code()))),
        }
    };
}
use whole;

fn amend<T>(amendment: impl FnOnce(&mut T, &Rights) + Send + Sync + 'static) -> Ruling<T> {
    Ok(Some(Box::new(amendment)))
}

/// Takes the items for which `need` fails out of a request, and gives their refusals.
fn take_refused<I: Refusable<R>, R>(items: &mut Vec<I>, need: impl Fn(&I) -> Result<(), ErrorCode>) -> Vec<R> {
    let mut refusals = Vec::new();
    items.retain(|item| need(item).map_err(|error| refusals.push(item.refused(error))).is_ok());
    refusals
}

/// For a request whose items each need a right, and each have a place in the reply.
fn each<I: Refusable<R>, R: Send + Sync + 'static, T: Default + 'static>(
    items: &mut Vec<I>,
    need: impl Fn(&I) -> Result<(), ErrorCode>,
    answers: fn(&mut T) -> &mut Vec<R>,
) -> Ruling<T> {
    match take_refused(items, need) {
        refusals if refusals.is_empty() => Ok(None),
        refusals if items.is_empty() => refuse(refusals, answers),
        refusals => amend(move |response, _| answers(response).extend(refusals)),
    }
}

/// Like [`each`], where all the items need `right` besides.
fn each_under<I: Refusable<R>, R: Send + Sync + 'static, T: Default + 'static>(
    right: Result<(), ErrorCode>,
    items: &mut Vec<I>,
    need: impl Fn(&I) -> Result<(), ErrorCode>,
    answers: fn(&mut T) -> &mut Vec<R>,
) -> Ruling<T> {
    match right {
        Ok(()) => each(items, need, answers),
        Err(_) => refuse(take_refused(items, |_| right), answers),
    }
}

fn refuse<R, T: Default>(refusals: Vec<R>, answers: fn(&mut T) -> &mut Vec<R>) -> Ruling<T> {
    let mut response = Box::<T>::default();
    *answers(&mut response) = refusals;
    Err(response)
}
