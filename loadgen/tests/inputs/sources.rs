use std::path::Path;

use leveret_loadgen::input::SourceArgs;
use leveret_loadgen::input::traffic::Purpose;

use crate::{data, load};

#[test]
fn a_misspelt_preset_is_suggested() {
    let error = load(Path::new("direct-1l"), SourceArgs::default()).err().unwrap();
    assert!(error.contains(r#"did you mean "direct-1k"?"#), "{error}");
}

#[test]
fn the_only_vhost_is_the_default() {
    let source = load(&data("definitions/windows-bom-extra-fields/definitions.json"), SourceArgs::default()).unwrap();
    assert_ne!(source.vhost, "/");
    assert!(source.traffic(Purpose::Engine).unwrap().targets().iter().all(|target| target.vhost == source.vhost));
}

#[test]
fn a_line_names_its_vhost_before_the_flag_does() {
    let folder = tempfile::tempdir().unwrap();
    let messages = folder.path().join("messages.jsonl");
    std::fs::write(&messages, "{\"exchange\": \"a\", \"vhost\": \"own\"}\n{\"exchange\": \"a\"}\n").unwrap();
    let args = SourceArgs { messages: Some(messages), vhost: Some("flag".into()), ..SourceArgs::default() };
    let traffic = load(Path::new("fanout-16"), args).unwrap().traffic(Purpose::Engine).unwrap();
    assert_eq!([0, 1].map(|index| traffic.publish(index).vhost.unwrap()), ["own", "flag"]);
}

#[test]
fn traffic_for_an_unknown_vhost_lists_the_known_ones() {
    let args = SourceArgs { vhost: Some("nowhere".into()), ..SourceArgs::default() };
    let source = load(&data("definitions/shop/definitions.json"), args).unwrap();
    let error = source.traffic(Purpose::Engine).err().unwrap().to_string();
    assert!(error.ends_with(r#"has no vhost "nowhere"; choose one with --vhost: "/""#), "{error}");
}

#[test]
fn only_presets_are_resized() {
    let preset = load(Path::new("direct-1k"), SourceArgs::default()).unwrap();
    assert_eq!(preset.resized(37).unwrap().topology().unwrap().bindings.len(), 37);
    assert!(preset.resized(0).is_err());
    assert!(load(&data("definitions/shop/definitions.json"), SourceArgs::default()).unwrap().resized(37).is_err());
}

#[test]
fn the_only_vhost_with_queues_is_the_default() {
    let source = load(&data("mistakes/load/one-busy-vhost.json"), SourceArgs::default()).unwrap();
    assert_eq!(source.traffic(Purpose::Engine).unwrap().targets()[0].vhost, "shop");
}
