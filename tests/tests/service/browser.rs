//! Headless Chromium, driven over its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update \
    --disable-sync --no-proxy-server --hide-scrollbars --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    folder: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS.split(' ').chain(is_root.then_some("--no-sandbox")))
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", folder.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, answers, session: None, calls: 0, folder };
        browser.call(
            "Browser.setDownloadBehavior",
            json!({ "behavior": "allow", "downloadPath": browser.download("") }),
        );
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let mut attached =
            browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = Some(attached["sessionId"].take());
        ["Page", "Runtime", "Log"]
            .iter()
            .for_each(|domain| drop(browser.call(&format!("{domain}.enable"), json!({}))));
        let size = json!({ "width": 1240, "height": 680, "deviceScaleFactor": 1, "mobile": false });
        browser.call("Emulation.setDeviceMetricsOverride", size);
        browser
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.calls += 1;
        let mut message = json!({ "id": self.calls, "method": method, "params": params });
        self.session.iter().for_each(|session| message["sessionId"] = session.clone());
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        self.calls
    }

    /// Fails if the page throws an error, or tries what its policy forbids. It says yes to any question.
    fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(
                bytes.pop(),
                Some(0),
                "`chromium` is on the PATH: `scripts/setup servers` installs it"
            );
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let is_fault = message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security";
            assert!(!is_fault, "{message}");
            if message["method"] == "Page.javascriptDialogOpening" {
                assert_eq!(message["params"]["type"], "confirm");
                self.send("Page.handleJavaScriptDialog", json!({ "accept": true }));
            }
            if message["id"] == id {
                return message["result"].take();
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        let params = json!({ "expression": script, "returnByValue": true, "userGesture": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// Runs `script` until it gives true.
    #[track_caller]
    pub fn until(&mut self, script: &str) {
        let deadline = Instant::now() + Duration::from_secs(90);
        while self.evaluate(script) != true {
            assert!(
                Instant::now() < deadline,
                "gave up on {script} in {}",
                self.evaluate("document.body.innerText")
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) {
        self.until(&format!("document.body.innerText.includes({})", json!(text)));
    }

    /// Clicks the first visible button, link or label with this text.
    #[track_caller]
    pub fn click(&mut self, text: &str) {
        let is_it = format!(
            "(own) => own.innerText.trim() === {} && own.checkVisibility() && !own.disabled",
            json!(text)
        );
        self.until(&format!(
            "[...document.querySelectorAll('button, a, label')].find({is_it}).click() ?? true"
        ));
    }

    /// Replaces the value of the control that `selector` finds.
    #[track_caller]
    pub fn enter(&mut self, selector: &str, value: &str) {
        self.until(&format!(
            "{{ const own = document.querySelector({}); own.value = {}; \
             ['input', 'change'].every((kind) => own.dispatchEvent(new Event(kind))) }}",
            json!(selector),
            json!(value),
        ));
    }

    /// The page's first, as a header has it.
    pub fn cookie(&mut self) -> String {
        let cookie = self.call("Network.getCookies", json!({}))["cookies"][0].take();
        ["name", "value"].map(|part| cookie[part].as_str().unwrap()).join("=")
    }

    pub fn download(&self, name: &str) -> PathBuf {
        self.folder.path().join("downloads").join(name)
    }

    /// Leaves a picture of the page in the target folder's `tmp`.
    pub fn photograph(&mut self, name: &str) {
        let picture = STANDARD
            .decode(self.call("Page.captureScreenshot", json!({}))["data"].as_str().unwrap())
            .unwrap();
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("console-{name}.png")), picture)
            .unwrap();
    }
}

impl Drop for Browser {
    /// It ends when its pipe is closed.
    fn drop(&mut self) {
        drop(self.child.wait());
    }
}
