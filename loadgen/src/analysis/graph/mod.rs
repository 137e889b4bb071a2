//! `leveret graph` draws a topology as Mermaid, DOT or SVG. The HTML report uses the same code for its drawing.
//!
//! `builder` picks what is worth showing, as a [`Diagram`]. Mermaid and Graphviz place its `outline` themselves;
//! for SVG, `layout` does.

mod bands;
mod builder;
mod diagram;
mod dot;
mod focus;
mod labels;
mod layout;
mod mermaid;
mod outline;
pub mod svg;

use std::process::ExitCode;

use anyhow::Result;

pub use self::builder::{Finding, Room, Subject};
pub use self::diagram::{AtExchange, Diagram, Flow, Target};
use self::focus::Focus;
use crate::input::SourceArgs;
use crate::input::management::Access;
use crate::routing::describe;
use crate::routing::vhost::{self, Vhost};
use crate::support::terminal::{self, quote};

/// As much as one picture can show.
const PICTURE: Room = Room { exchanges: 128, queues: 512, conditions: 8 };

const EXAMPLES: &str = "\
Examples:
  leveret graph definitions.json > topology.mmd
  leveret graph definitions.json --format svg --focus billing > billing.svg
  leveret graph definitions.json --format dot | dot -Tpdf > topology.pdf";

/// Draw a topology, for a wiki or a pull request
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A definitions.json, Topology Operator YAML, or a folder of them (`-` is standard input); a management URL; a
    /// scenario .toml; or a preset
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    source: String,
    #[arg(long, value_enum, default_value_t = Format::Mermaid)]
    format: Format,
    /// Draw only this exchange or queue, what feeds it and where its messages go
    #[arg(long, value_name = "NAME")]
    focus: Option<String>,
    /// The vhost to draw [default: the file's only vhost, else /]
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,
    /// Seeds presets [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[arg(long, value_name = "VERSION", help = SourceArgs::RABBITMQ_HELP)]
    rabbitmq: Option<leveret::definitions::Version>,
    /// Draw every exchange, queue and key, however many there are
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A flowchart, which GitHub, GitLab and many wikis draw from a `mermaid` code block
    Mermaid,
    /// For Graphviz
    Dot,
    /// A finished picture
    Svg,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let is_chosen = args.vhost.is_some();
    let source = SourceArgs {
        vhost: args.vhost,
        seed: args.seed,
        rabbitmq: args.rabbitmq,
        access: args.access,
        ..SourceArgs::default()
    }
    .load_named(&args.source)?;
    let topology = source.topology()?;
    if !is_chosen && source.definitions.vhosts.len() > 1 {
        terminal::note(format_args!("drawing vhost {}; choose another with --vhost", quote(&source.vhost)));
    }
    let vhost = Vhost { topology, snapshot: &*vhost::load(topology)? };
    let focus = args.focus.map(|name| Focus::on(&name, vhost)).transpose()?;
    let subject = Subject { vhost, focus: focus.as_ref(), flow: None, findings: &[] };

    let diagram = match args.format {
        _ if args.all => subject.diagram(Room::ALL),
        Format::Mermaid => within_mermaids_limits(subject),
        Format::Dot => subject.diagram(Room { conditions: PICTURE.conditions, ..Room::ALL }),
        Format::Svg => subject.diagram(PICTURE),
    };
    if diagram.abridged {
        terminal::note("some exchanges or queues are drawn as groups; use --focus for a part, or --all for everything");
    }
    if let Some(shovels) = describe::shovels(&source.definitions) {
        terminal::note(format_args!("the drawing leaves out {shovels}"));
    }
    match args.format {
        Format::Mermaid => terminal::print(mermaid::write(&diagram))?,
        Format::Dot => terminal::print(dot::write(&diagram))?,
        Format::Svg => terminal::print(svg::document(&diagram))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Quotes fewer keys, and then shows fewer nodes, until Mermaid would draw it.
fn within_mermaids_limits(subject: Subject<'_>) -> Diagram {
    let mut room = PICTURE;
    loop {
        let diagram = subject.diagram(room);
        if mermaid::fits(&diagram) || room.exchanges <= 4 {
            return diagram;
        }
        room = match room.conditions {
            3.. => Room { conditions: 2, ..room },
            _ => Room { exchanges: room.exchanges / 2, queues: room.queues / 2, ..room },
        };
    }
}
