//! A cluster's entries in format 1, which every later release must read. The job's node died in the middle of a large write.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use plimsoll_engine::Store;

use crate::{Clock, Keyless, Member, Memory, Node, RequestKind};

const ENTRIES: [(&str, &[u8]); 9] = [
    (
        "/board/job:orders",
        br#"{"format":1,"id":"7","config":"","source":"db:3306","sink":"kafka","pinned":false,"paused":false,
        "failure":{"kind":"Sink","cause":"no","remedy":null},"revision":4,
        "requests":[{"number":9,"kind":"park","tables":["shop.t"]}],"node":"a"}"#,
    ),
    ("/board/node:a", br#"{"format":1,"id":"a","name":"one","address":"one:7070","process":5}"#),
    ("/board/gone:6", br#"{"format":1,"name":"old","node":"a"}"#),
    ("/board/drain:a", b""),
    ("/state/7", b""),
    ("/state/7/epoch", br#"{"format":1,"epoch":3}"#),
    ("/state/7/table%2F1%2F2:0", b"kept"),
    ("/state/7/owner:0", b"old"),
    ("/state/7/_intent:0", b"\x02\x03job\x01\x03new\x05owner\x00"),
];

struct Still;

impl Clock for Still {
    fn sleep(&self, _: Duration) -> BoxFuture<'static, ()> {
        std::future::pending().boxed()
    }

    fn random(&self) -> u64 {
        0
    }
}

#[test]
fn format_1_is_read() {
    let full_piece = ("/state/7/part:0".to_owned(), vec![1; 131_072]);
    let entries = ENTRIES.map(|(path, data)| (path.to_owned(), data.to_vec()));
    let memory =
        Memory::new(entries.into_iter().chain([full_piece, ("/state/7/part:1".to_owned(), vec![1])]));
    let node =
        Node::new(Member { id: "a".to_owned(), ..Member::default() }, Arc::new(Still), Arc::new(Keyless));
    let read = async {
        node.load(&(Arc::new(memory.session()) as _)).await.unwrap();
        let cluster = node.cluster.borrow().clone();
        assert_eq!(cluster.jobs["orders"].requests[0].kind, RequestKind::Park);
        assert_eq!(
            (&*cluster.members["a"].name, &*cluster.deleted["6"].name, cluster.drained.len()),
            ("one", "old", 1)
        );
        let mut store = node.store("orders", "7");
        for epoch in [4, 5] {
            assert_eq!(store.keys("").await.unwrap().len(), 3);
            assert_eq!(store.get("table/1/2").await.unwrap().unwrap(), b"kept");
            assert_eq!(store.get("job").await.unwrap().unwrap(), b"new");
            assert_eq!(store.get("part").await.unwrap().unwrap(), [1; 131_073]);
            assert_eq!(store.get("owner").await.unwrap(), None);
            assert_eq!(store.claim().await.unwrap(), epoch);
        }
    };
    read.now_or_never().expect("memory never waits");
}
