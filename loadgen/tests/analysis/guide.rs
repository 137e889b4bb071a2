//! The output that the guides show is what the commands print.

use crate::{command, data};

#[test]
fn the_shops_guide_shows_real_output() {
    assert_shows_real_output("load-testing.md", "definitions/shop", 7);
}

#[test]
fn the_order_systems_guide_shows_real_output() {
    assert_shows_real_output("retries.md", "mistakes/orders", 7);
}

#[test]
fn the_guides_to_pull_requests_and_incidents_show_real_output() {
    assert_shows_real_output("pull-requests.md", "manifests/shop", 6);
    assert_shows_real_output("incidents.md", "mistakes", 3);
}

fn assert_shows_real_output(page: &str, folder: &str, least_sessions: usize) {
    let guide = std::fs::read_to_string(data(&format!("../../docs/guides/{page}"))).unwrap();
    let sessions: Vec<_> = guide.split("```console\n$ leveret ").skip(1).collect();
    assert!(sessions.len() >= least_sessions);
    for session in sessions {
        let mut shown = session.lines().take_while(|&line| line != "```");
        let args: Vec<_> = shown.next().unwrap().split(' ').collect();
        let output = command(&args).current_dir(data(folder)).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let mut rest = printed.lines();
        for line in shown.filter(|&line| line != "…") {
            assert!(rest.any(|printed| printed == line), "{args:?} does not print\n{line}\nin:\n{printed}");
        }
    }
}
