//! Surveys the cluster: seldom while nobody looks, and every two seconds while someone does. Records are sampled only
//! then.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ordlog_client::{Client, NodeReport};
use ordlog_insight::doctor::{self, Report};
use ordlog_insight::groups::WINDOW;
use ordlog_insight::{Scope, Survey, Topic};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::PATIENCE;
use crate::cached::{Cached, Pace};
use crate::http::Refusal;
use crate::series::Past;

const UNWATCHED: Pace = Pace { least: Duration::from_secs(15), times: 200 };
const WATCHED: Pace = Pace { least: Duration::from_millis(1500), times: 4 };
const AT_ONCE: Duration = Duration::from_millis(30);
const DIAGNOSING: Pace = Pace { least: Duration::from_secs(8), times: 10 };

pub struct Monitor {
    pub client: Client,
    view: Cached<View>,
    diagnosis: Cached<Report>,
    pub past: Mutex<Past>,
    /// Limits the requests that read records.
    pub readers: Semaphore,
}

pub struct View {
    pub survey: Survey,
    /// Empty on Apache Kafka.
    pub nodes: Vec<NodeReport>,
    /// Each partition's records per second since the last survey.
    pub rates: BTreeMap<Arc<str>, Vec<f64>>,
}

impl Monitor {
    pub fn new(client: &Client) -> Self {
        let (view, diagnosis, past) = Default::default();
        Self {
            client: client.with(|config| config.api_timeout(PATIENCE)),
            view,
            diagnosis,
            past,
            readers: Semaphore::new(4),
        }
    }

    pub async fn watch(self: Arc<Self>) {
        loop {
            self.view.get(UNWATCHED, self.survey()).await.ok();
            tokio::time::sleep(UNWATCHED.least).await;
        }
    }

    pub async fn fresh_view(&self) -> Result<Arc<View>, Refusal> {
        self.view.get(WATCHED, self.survey()).await
    }

    /// A fresh survey if one comes at once, and otherwise the last. A page asks again in a moment.
    pub async fn view(self: &Arc<Self>) -> Result<Arc<View>, Refusal> {
        if self.view.is_due(WATCHED) {
            let monitor = self.clone();
            tokio::time::timeout(AT_ONCE, tokio::spawn(async move { monitor.fresh_view().await.map(drop) })).await.ok();
        }
        match self.view.latest() {
            Some(latest) => latest,
            None => self.fresh_view().await,
        }
    }

    /// The last one, while the next is made. `None` until the first is.
    pub fn diagnosis(self: &Arc<Self>) -> Result<Option<Arc<Report>>, Refusal> {
        if self.diagnosis.is_due(DIAGNOSING) {
            let monitor = self.clone();
            let diagnose = async move {
                let examine =
                    async { Ok(doctor::examine(&monitor.client, &monitor.fresh_view().await?.survey, WINDOW).await?) };
                monitor.diagnosis.get(DIAGNOSING, examine).await.map(drop)
            };
            tokio::spawn(diagnose);
        }
        self.diagnosis.latest().transpose()
    }

    async fn survey(&self) -> Result<View, Refusal> {
        let admin = self.client.admin();
        let (survey, nodes) = tokio::try_join!(Survey::take(&self.client, Scope::All), admin.nodes())?;
        let earlier = self.view.latest().and_then(Result::ok);
        let rates: BTreeMap<_, _> = earlier.iter().flat_map(|earlier| rates(&earlier.survey, &survey)).collect();
        let own = rates.iter().filter(|(name, _)| survey.topics.get(*name).is_some_and(|topic| !topic.info.internal));
        self.past.lock().note(&survey, earlier.map(|_| own.flat_map(|(_, rates)| rates).sum()));
        Ok(View { survey, nodes: nodes.unwrap_or_default(), rates })
    }
}

fn rates(earlier: &Survey, later: &Survey) -> Vec<(Arc<str>, Vec<f64>)> {
    let seconds = (later.at_ms - earlier.at_ms).max(1) as f64 / 1000.0;
    let end = |topic: &Topic, index: usize| topic.kept.get(index).map_or(Some(0), |kept| Some(kept.as_ref()?.end));
    let of_topic = |(name, topic): (&Arc<str>, &Topic)| {
        let before = earlier.topics.get(name).filter(|before| before.info.id == topic.info.id);
        let rate =
            |index| Some((end(topic, index)? - before.map_or(Some(0), |it| end(it, index))?).max(0) as f64 / seconds);
        (name.clone(), (0..topic.kept.len()).map(|index| rate(index).unwrap_or(0.0)).collect())
    };
    later.topics.iter().map(of_topic).collect()
}
