//! The links that sign in to the web UI once.

use std::collections::VecDeque;
use std::sync::Mutex;

use mr_core::Millis;
use mr_core::ids::JobId;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::access::Caller;
use crate::web_ui::job_url;

pub const SIGN_IN_PATH: &str = "/cluster/sign-in";
const LINK_LIFE: Millis = 10 * 60 * 1000;
/// Past this many unused links, the oldest stops working.
const MAX_LINKS: usize = 100;

struct Link {
    code: String,
    caller: Caller,
    job: Option<JobId>,
    expires: Millis,
}

#[derive(Default)]
pub struct SignInLinks(Mutex<VecDeque<Link>>);

impl SignInLinks {
    /// The path of a new link.
    pub fn issue(&self, caller: Caller, job: Option<JobId>, now: Millis) -> String {
        let code = Uuid::new_v4().simple().to_string();
        let mut links = self.0.lock().expect("nothing panics under this lock");
        links.push_front(Link { code: code.clone(), caller, job, expires: now + LINK_LIFE });
        links.truncate(MAX_LINKS);
        format!("{SIGN_IN_PATH}?code={code}")
    }

    /// Who asked for the link and the page that it leads to, if it still works. Then it never does again.
    pub fn redeem(&self, code: &str, now: Millis) -> Option<(Caller, String)> {
        let mut links = self.0.lock().expect("nothing panics under this lock");
        let at = links.iter().position(|link| link.code.as_bytes().ct_eq(code.as_bytes()).into())?;
        let link = links.remove(at).filter(|link| now < link.expires)?;
        Some((link.caller, link.job.map_or_else(|| "/cluster".into(), |job| job_url("", &job.to_string()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_works_once_in_time_and_while_it_is_among_the_latest() {
        let links = SignInLinks::default();
        let paths: Vec<_> = (0..=MAX_LINKS).map(|_| links.issue(Caller::Cluster, None, 0)).collect();
        let code = |number: usize| paths[number].split_once('=').unwrap().1;
        let last = LINK_LIFE - 1;
        let tries = [(code(1), last), (code(1), last), (code(2), LINK_LIFE), (code(0), last), ("", last)];
        assert_eq!(
            tries.map(|(code, now)| links.redeem(code, now).is_some()),
            [true, false, false, false, false]
        );
    }
}
