//! A small blocking HTTP client, for the origins in `child.allow.http`.
//!
//! ```
//! use weir::http::{self, Request, Response};
//!
//! fn place(sensor: &str) -> weir::Result<String> {
//!     let request = Request::get("http://127.0.0.1:8080/place").query("sensor", sensor);
//!     Ok(request.send()?.text()?.to_owned())
//! }
//!
//! http::mock(|_| Ok(Response::new(200, "Oslo")));
//! assert_eq!(place("boiler").unwrap(), "Oslo");
//! ```

#[cfg(not(target_arch = "wasm32"))]
mod native;
mod request;
mod response;
mod url;
#[cfg(target_arch = "wasm32")]
mod wasi;

#[cfg(not(target_arch = "wasm32"))]
use native::exchange;
#[cfg(not(target_arch = "wasm32"))]
pub use native::mock;
pub use request::Request;
pub use response::Response;
#[cfg(target_arch = "wasm32")]
use wasi::exchange;
