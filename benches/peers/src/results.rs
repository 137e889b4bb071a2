//! The results folder: a page for each section, and a front page gathered from what each last measured.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;
use leveret_loadgen::support::provenance::{Machine, Provenance};
use serde::{Deserialize, Serialize};

use crate::page::Page;
use crate::sections::SECTIONS;

/// What the front page needs of a section, kept so that sections can be measured one at a time.
#[derive(Serialize, Deserialize)]
struct Record {
    section: String,
    setting: String,
    #[serde(flatten)]
    page: Page,
}

const RECORDS: &str = "targets.json";

pub fn save(folder: &Path, section: &str, page: Page) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (name, svg) in &page.charts {
        fs::write(folder.join(name), svg)?;
    }
    let setting = setting();
    let head =
        format!("# {}\n\n`benches/peers/run {section}` on {setting}. See [the method](README.md#method).", page.title);
    fs::write(
        folder.join(format!("{section}.md")),
        format!("{}\n{}", format!("{head}\n\n{}", page.verdicts()).trim_end(), page.body),
    )?;

    let saved = fs::read(folder.join(RECORDS)).ok();
    let mut records: Vec<Record> = saved.map(|json| serde_json::from_slice(&json)).transpose()?.unwrap_or_default();
    let place = |record: &Record| SECTIONS.iter().position(|(name, _)| *name == record.section);
    // A section that no longer exists could never be measured again, so its page would only grow stale.
    for gone in records.extract_if(.., |record| place(record).is_none()) {
        let path = folder.join(format!("{}.md", gone.section));
        if path.exists() {
            fs::remove_file(path)?;
        }
    }
    records.retain(|record| record.section != section);
    records.push(Record { section: section.to_owned(), setting, page });
    records.sort_by_key(place);
    fs::write(folder.join(RECORDS), serde_json::to_string_pretty(&records)? + "\n")?;
    Ok(fs::write(folder.join("README.md"), front_page(&records))?)
}

/// The date, the machine and the compiler.
fn setting() -> String {
    let Provenance { machine: Machine { cpu, cores, os, arch, .. }, leveret_version, .. } = Provenance::current();
    let rustc = Command::new("rustc").arg("--version").output().map(|output| output.stdout).unwrap_or_default();
    let rustc = String::from_utf8_lossy(&rustc);
    let rustc = rustc.split(" (").next().unwrap_or_default().trim();
    let now = humantime::format_rfc3339(SystemTime::now()).to_string();
    format!("{cores} cores of {cpu} ({os}, {arch}), Leveret {leveret_version}, {rustc}, {}", &now[..10])
}

fn front_page(records: &[Record]) -> String {
    let mut front = Page::default();
    for Record { section, page, .. } in records {
        front.heading(&format!("[{}]({section}.md)", page.title));
        if page.targets.is_empty() {
            front.text("Figures without targets.");
        } else {
            front.text(page.verdicts());
        }
    }
    front.heading("In all");
    let mut settings: Vec<_> = records.iter().map(|record| &*record.setting).collect();
    settings.sort_unstable();
    settings.dedup();
    let pinned = include_str!("../Cargo.toml").lines().filter_map(|line| {
        let (name, version) = (line.split_once(" = ")?.0, line.split_once("\"=")?.1.split_once('"')?.0);
        Some(format!("{name} {version}"))
    });
    let targets = || records.iter().flat_map(|record| &record.page.targets);
    front.text(format_args!("Measured on {}.", settings.join("; and on ")));
    front.text(format_args!("Alternatives: {}.", pinned.collect::<Vec<_>>().join(", ")));
    front.text(format_args!(
        "{} of {} targets are met.",
        targets().filter(|target| target.met).count(),
        targets().count()
    ));
    front.heading("The cases Leveret loses");
    let losses: String =
        records.iter().flat_map(|record| &record.page.losses).map(|loss| format!("- {loss}\n")).collect();
    front.text(if losses.is_empty() { "None in these runs." } else { &losses });
    front.text(include_str!("method.md"));
    format!("# Results\n{}", front.body)
}
