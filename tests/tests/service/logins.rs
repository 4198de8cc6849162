//! A login to the console that has been ended stays so.

use plimsoll_tests::{Cluster, Service, TOKEN};

fn log_in(node: &Service) -> String {
    let form = [("Content-Type", "application/x-www-form-urlencoded")];
    let login = node.send("POST", "/login", &form, format!("token={TOKEN}").as_bytes());
    login.header("set-cookie").unwrap().split(';').next().unwrap().to_owned()
}

fn status(node: &Service, method: &str, path: &str, cookie: &str) -> u16 {
    node.send(method, path, &[("Cookie", cookie), ("X-Plimsoll-Console", "1")], b"").status
}

fn check_logout(nodes: &mut [Service]) {
    let cookies = [log_in(&nodes[0]), log_in(&nodes[0])];
    let statuses = |node: &Service| cookies.each_ref().map(|cookie| status(node, "GET", "/api/jobs", cookie));
    nodes.iter().for_each(|node| assert_eq!(statuses(node), [200, 200]));
    assert_eq!(status(nodes.last().unwrap(), "POST", "/logout", &cookies[0]), 204);
    nodes.iter().for_each(|node| assert_eq!(statuses(node), [401, 200]));
    nodes.iter_mut().for_each(Service::kill);
    nodes[0].launch();
    assert_eq!(statuses(&nodes[0]), [401, 200]);
}

#[test]
fn logging_out_of_a_lone_node_outlasts_a_restart() {
    let mut nodes = [Service::start(&[])];
    check_logout(&mut nodes);
    // It has the same token, and would not hear of a logout.
    assert_eq!(status(&Service::start(&[]), "GET", "/api/jobs", &log_in(&nodes[0])), 401);
}

#[test]
fn logging_out_holds_on_every_node() {
    check_logout(&mut Cluster::start(&[]).nodes);
}
