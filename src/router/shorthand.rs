//! The methods of [`Edit`](crate::Edit) as commits of their own, for any type that has an `edit` method.

macro_rules! single_edits {
    () => {
        single_edits! {
            /// Declares an exchange.
            declare_exchange(name: &str, options: impl Into<$crate::ExchangeOptions>) -> $crate::ExchangeId;
            /// Declares a queue with the default options.
            declare_queue(name: &str) -> $crate::QueueId;
            /// Declares a queue.
            declare_queue_with(name: &str, options: $crate::QueueOptions) -> $crate::QueueId;
            /// Binds a queue to an exchange.
            bind(exchange: &str, queue: &str, key: &str) -> ();
            /// Removes what [`bind`](Self::bind) made.
            unbind(exchange: &str, queue: &str, key: &str) -> ();
            /// Adds any binding: one with arguments, or one to an exchange.
            add_binding(binding: &$crate::Binding) -> ();
            /// Removes the identical binding.
            remove_binding(binding: &$crate::Binding) -> ();
            /// Deletes an exchange and the bindings from and to it.
            delete_exchange(name: &str) -> ();
            /// Deletes an exchange, unless a binding leads from it.
            delete_exchange_if_unused(name: &str) -> ();
            /// Deletes a queue and its bindings.
            delete_queue(name: &str) -> ();
            /// Gives an exchange an alternate as a RabbitMQ policy does, or takes that away.
            set_policy_alternate(exchange: &str, alternate: Option<&str>) -> ();
            /// Declares and binds everything in a topology.
            load(topology: &$crate::Topology) -> ();
        }
    };
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)+) => {$(
        $(#[$doc])*
        #[doc = ""]
        #[doc = concat!("This is [`Edit::", stringify!($name), "`](crate::Edit::", stringify!($name), ") as one commit.")]
        pub fn $name(&self, $($argument: $type),*) -> Result<$output, $crate::TopologyError> {
            self.edit(|edit| edit.$name($($argument),*))
        }
    )+};
}

pub(crate) use single_edits;
