//! Judges users, permissions and topic permissions.
//!
//! A fault here names a field and never quotes a value, because any value could be a password in the wrong place.

use super::survey::{DEFAULT_USER, Survey};
use super::{Fault, Version};
use crate::definitions::pattern;
use crate::headers::find;
use crate::settings::Feature;
use crate::{Header, Value};

/// The sections that hold accounts, each with the words for one of its entries.
pub(super) const SECTIONS: [(&str, &str); 3] =
    [("users", "a user"), ("permissions", "a permission"), ("topic_permissions", "a topic permission")];

/// The faults of one entry of such a section.
pub(super) fn check(section: &str, entry: &Value<'_>, survey: &Survey, version: Version) -> Vec<Fault> {
    let Value::Table(fields) = entry else { return vec![Fault::new("it is not an object", "Remove it.")] };
    let mut account = Account { fields, faults: Vec::new() };
    match section {
        "users" => account.check_user(),
        "permissions" => account.check_permission(&["configure", "write", "read"], survey),
        _ => {
            account.check_permission(&["write", "read"], survey);
            if version.has(Feature::CheckedTopicPermissions) {
                account.check_exchange(survey);
            }
        }
    }
    account.faults
}

struct Account<'a> {
    fields: &'a [Header<'a>],
    faults: Vec<Fault>,
}

impl<'a> Account<'a> {
    fn has(&self, field: &str) -> bool {
        find(self.fields, field).is_some()
    }

    fn fault(&mut self, why: impl Into<String>, remedy: impl Into<String>) {
        self.faults.push(Fault::new(why, remedy));
    }

    /// A field that must be there, as a string.
    fn text(&mut self, field: &str) -> Option<&'a str> {
        let text = find(self.fields, field).and_then(Value::as_str);
        if text.is_none() {
            let problem = if self.has(field) { "must be a string" } else { "is missing" };
            self.fault(format!("{field:?} {problem}"), format!("Give {field:?} a value in quotes."));
        }
        text
    }

    fn check_user(&mut self) {
        self.text("name");
        match find(self.fields, "tags") {
            Some(Value::Str(_) | Value::Array(_)) => {}
            // Exports from before there were tags have this flag in their place.
            None if self.has("administrator") => {}
            _ => self.fault(r#"it has no "tags""#, r#"Add "tags": [], even if it needs none."#),
        }
        match (self.has("password"), self.has("password_hash")) {
            (true, true) => self.fault(r#"it has both "password" and "password_hash""#, "Keep one of them."),
            (true, false) => drop(self.text("password")),
            (false, true) if self.text("password_hash").is_some_and(|hash| !is_base64(hash)) => self.fault(
                r#"its "password_hash" is not base64"#,
                "Replace it with what `rabbitmqctl hash_password` prints.",
            ),
            (false, _) => {}
        }
    }

    fn check_permission(&mut self, patterns: &[&str], survey: &Survey) {
        if self.text("user").is_some_and(|user| user != DEFAULT_USER && !survey.users.contains(user)) {
            let remedy = "Add the user, or if the broker has that user already, say so with --existing-user.";
            self.fault(r#"its user is not under "users""#, remedy);
        }
        // A missing vhost that holds anything else is reported there.
        if self.text("vhost").is_some_and(|vhost| !survey.has_vhost(vhost) && !survey.uses_vhost(vhost)) {
            self.fault(r#"its vhost is not under "vhosts""#, "List the vhost, or create it before the import.");
        }
        for field in patterns {
            if let Some(Err(pattern::Fault::Invalid(_))) = self.text(field).map(pattern::compile) {
                let remedy = r#"Correct the pattern: ".*" allows every name, and "" allows none."#;
                self.fault(format!("{field:?} is no regular expression"), remedy);
            }
        }
    }

    fn check_exchange(&mut self, survey: &Survey) {
        let vhost = find(self.fields, "vhost").and_then(Value::as_str).unwrap_or_default();
        if self.text("exchange").is_some_and(|exchange| survey.exchange_type(vhost, exchange).is_none()) {
            self.fault("its exchange is not declared in its vhost", "Declare the exchange, or remove the permission.");
        }
    }
}

/// Whether Erlang's decoder takes the text: it passes over white space, and insists on padding.
fn is_base64(text: &str) -> bool {
    let text = text.replace([' ', '\t', '\r', '\n'], "");
    let digits = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(&text);
    text.len().is_multiple_of(4) && digits.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
}
