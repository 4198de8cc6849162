//! Opens a page in headless Chromium, from a file, and acts on it as a user would.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--force-device-scale-factor=1",
    "--window-size=1400,900",
    "--dump-dom",
];

/// Runs `actions`, which is a function's body with the tools of `user.js` at hand, and gives what it returns.
///
/// Fails if the page throws an error, or tries what its policy forbids.
pub fn visit(html: &str, actions: &str) -> Value {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("there is a temporary folder");
    let file = folder.path().join("page.html");
    let watch = "<script>const faults = []; addEventListener('error', (event) => faults.push(event.message));\
        addEventListener('securitypolicyviolation', (event) => faults.push(event.violatedDirective));</script>";
    let user = format!("<script>{{{}\nreport(() => {{{actions}}});}}</script>", include_str!("user.js"));
    let page = html.replacen("</head>", &format!("{watch}</head>"), 1) + &user;
    std::fs::write(&file, page).expect("the page can be written");

    let is_root = file.metadata().expect("the page exists").uid() == 0;
    let output = Command::new("chromium")
        .args(FLAGS)
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(&file)
        .output()
        .expect("`chromium` is on the PATH: `scripts/setup servers` installs it");
    let dom = String::from_utf8_lossy(&output.stdout);
    let Some((report, _)) = dom.split_once("data-report=\"").and_then(|(_, rest)| rest.split_once('"'))
    else {
        panic!("the page made no report: {}", String::from_utf8_lossy(&output.stderr));
    };
    let report = STANDARD.decode(report).expect("the report is in base64");
    let mut report: Value = serde_json::from_slice(&report).expect("the report is JSON");
    assert_eq!(report["faults"], Value::Array(Vec::new()));
    report["result"].take()
}
