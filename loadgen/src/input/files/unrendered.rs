//! Recognises the formats that only describe a topology once another tool has run: Terraform, Helm charts and
//! templates. Each is refused by name, with what to pass instead.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Error, Result, anyhow, bail, ensure};
use regex::Regex;

use super::has_extension;

pub(super) const TERRAFORM_EXTENSIONS: [&str; 5] = ["tf", "tofu", "tfvars", "tfstate", "hcl"];
pub(super) const TEMPLATE_EXTENSIONS: [&str; 10] =
    ["j2", "jinja", "jinja2", "tpl", "tmpl", "gotmpl", "tftpl", "template", "erb", "jsonnet"];
const CHART_FILE: &str = "Chart.yaml";

const TERRAFORM: &str =
    "this is Terraform, which is not read; apply it to a broker, and pass that broker's definitions";
const HELM: &str = "is not read; pass what `helm template` prints, as a file or as `-`";
const TEMPLATE: &str = "this is an unrendered template; render it, and pass the result as a file or as `-`";

/// The start of a placeholder in Go's templates, Jinja, ERB or `envsubst`.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{|\{%|<%|\$\{\w").expect("the pattern is valid"));

/// Refuses a file or a folder whose name shows it to be one of these formats.
pub(super) fn check_path(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name == CHART_FILE || path.join(CHART_FILE).is_file() || has_extension(path, &["tgz"]) {
        bail!("this is a Helm chart, which {HELM}");
    }
    ensure!(!has_extension(path, &TERRAFORM_EXTENSIONS) && !name.ends_with(".tf.json"), TERRAFORM);
    ensure!(!has_extension(path, &TEMPLATE_EXTENSIONS), TEMPLATE);
    Ok(())
}

/// Whether `text` has resources of Terraform's provider for RabbitMQ.
pub(super) fn is_terraform(text: &str) -> bool {
    text.lines().any(|line| line.trim_start().starts_with("resource \"rabbitmq_"))
}

/// Whether a value that was read is still waiting to be filled in.
pub(super) fn has_placeholder(value: &str) -> bool {
    value.contains(['{', '<']) && PLACEHOLDER.is_match(value)
}

/// ytt writes its placeholders in comments, so its templates would be read without an error.
pub(super) fn check_for_ytt(text: &str) -> Result<()> {
    ensure!(!text.contains("#@ "), "this is an unrendered template for ytt; pass what `ytt` prints");
    Ok(())
}

/// Replaces the error for a `text` that could not be read, if the likely cause is that it is one of these formats.
pub(super) fn explain(error: Error, text: &str) -> Error {
    if is_terraform(text) {
        return anyhow!(TERRAFORM);
    }
    let is_unrendered = |line: &str| !line.trim_start().starts_with('#') && has_placeholder(line);
    match text.lines().position(is_unrendered).map(|index| index + 1) {
        Some(line) if text.contains(".Values") || text.contains(".Release") => {
            anyhow!("line {line}: this is a template of a Helm chart, which {HELM}")
        }
        // A placeholder can be harmless, as in the text of an alert, so the first error is given too.
        Some(line) => anyhow!("line {line}: {TEMPLATE}\nIf it is no template: {error:#}"),
        None => error,
    }
}
