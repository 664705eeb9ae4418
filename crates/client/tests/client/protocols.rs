//! Runs a test once under each of two protocols.

use ordlog_client::*;

use crate::rig::*;

/// Makes a module of tests for each value. Each test calls the function of its name with that value.
macro_rules! under_each {
    ($($module:ident = $value:expr),+; $tests:tt) => {
        $(crate::protocols::under_each!(@one $module, $value, $tests);)+
    };
    (@one $module:ident, $value:expr, [$($test:ident),+ $(,)?]) => {
        mod $module {
            $(
                #[tokio::test]
                async fn $test() {
                    super::$test($value).await;
                }
            )+
        }
    };
}

macro_rules! under_each_group_protocol {
    ($($tests:tt)+) => {
        crate::protocols::under_each!(
            classic = ordlog_client::GroupProtocol::Classic,
            server_assigned = ordlog_client::GroupProtocol::Consumer;
            [$($tests)+]
        );
    };
}

macro_rules! under_each_transaction_protocol {
    ($($tests:tt)+) => {
        crate::protocols::under_each!(
            classic = ordlog_client::TransactionProtocol::Classic,
            with_epochs = ordlog_client::TransactionProtocol::Auto;
            [$($tests)+]
        );
    };
}

pub(crate) use {under_each, under_each_group_protocol, under_each_transaction_protocol};

impl Rig {
    pub fn configured(mut self, change: impl FnOnce(Config) -> Config) -> Self {
        self.client = self.client.with(change);
        self
    }

    pub async fn speaking(protocol: GroupProtocol, partitions: i32) -> Self {
        Self::new(partitions).await.configured(|config| config.group_protocol(protocol))
    }
}
