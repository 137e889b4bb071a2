//! Answers questions about all possible messages: is there one that gets to these places, and to none of those?
//!
//! The answer is such a message, or that there is none, over every key and header value. Only a [`Budget`] can leave
//! it open, as some questions take exponential time.
//!
//! ```
//! use leveret::Router;
//! use leveret_loadgen::routing::search::{Budget, Entry, Graph, Node, Question};
//! use leveret_loadgen::routing::vhost::Vhost;
//!
//! let router = Router::new();
//! let (orders, dead) = (router.declare_queue("orders")?, router.declare_queue("dead")?);
//! router.bind("amq.topic", "orders", "order.#")?;
//! router.bind("amq.direct", "dead", "order")?;
//! let (topology, snapshot) = (router.topology(), router.snapshot());
//! let graph = Graph::new(Vhost { topology: &topology, snapshot: &snapshot });
//! let entry = |name| Entry::new(&graph, snapshot.exchange_id(name).unwrap());
//!
//! // Would an order be lost if it were dead-lettered to amq.direct?
//! let question = Question::default()
//!     .reaching(entry("amq.topic"), Node::Queue(orders))
//!     .avoiding(entry("amq.direct"), Node::Queue(dead));
//! let example = question.answer(&Budget::new(10_000)).unwrap().unwrap();
//! assert_eq!(example.message.routing_key, "order.x");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Method
//!
//! The search keeps a list of [`Demand`]s, and looks only at the plainest message that meets them. To reach a place,
//! it tries each way there, from the far end back, and demands what each edge needs. To avoid one, it follows the
//! message, and if that arrives, tries each edge that it took for one that can be closed. A binding that none of these
//! messages matches costs nothing, which is why large topologies are cheap.
//!
//! Traffic that is made from the bindings needs many random messages for every binding, and no proof. It merges the
//! same [`Condition`]s along each path, and fills in the wildcards of their [`Overlap`] at random.

mod budget;
mod condition;
mod entry;
mod example;
mod graph;
mod keys;
mod pattern;
mod question;
#[cfg(test)]
pub(crate) mod tests;
mod variants;

pub use self::budget::{Budget, Undecided};
pub use self::condition::{CC, Condition, Picker, Test, extra_keys};
pub use self::entry::{Entry, Target};
pub use self::example::{Example, Keys};
pub use self::graph::{Edge, Graph, Node, Table};
pub use self::keys::fresh_words;
pub use self::pattern::{Overlap, Pattern, Word};
pub use self::question::{Demand, Question};
pub use self::variants::{hashed_headers, variants};
