//! The output that the guides show is what the commands print.

use crate::{command, data};

#[test]
fn the_shops_guide_shows_real_output() {
    assert_shows_real_output("load-testing.md", "definitions/shop");
}

#[test]
fn the_order_systems_guide_shows_real_output() {
    assert_shows_real_output("retries.md", "mistakes/orders");
}

fn assert_shows_real_output(page: &str, folder: &str) {
    let guide = std::fs::read_to_string(data(&format!("../../docs/{page}"))).unwrap();
    let sessions: Vec<_> = guide.split("```console\n$ leveret ").skip(1).collect();
    assert!(sessions.len() >= 7);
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
