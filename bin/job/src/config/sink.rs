//! Reads the config's `[sink]`.

use std::path::PathBuf;

use plimsoll_embed::{Error, Result};
use plimsoll_kit::{Destination, Route, Routes, Target, TlsMode};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::document::Document;
use super::file::{self, SinkKind};
use crate::remote::Remote;

/// The keys of [`file::Sink`]. Any other belongs to one kind of sink.
const COMMON_KEYS: [&str; 6] = ["kind", "path", "url", "tls", "route", "existing"];

#[derive(Clone, Debug)]
pub enum SinkChoice {
    Mirror,
    Jsonl(PathBuf),
    Remote(Box<Remote>),
}

pub(super) type OwnKeys<'a> = Spanned<DeTable<'a>>;

/// Takes the keys that are not common out of the file's `[sink]`, each with its span in the text.
pub(super) fn take_own_keys<'a>(root: &mut DeTable<'a>) -> OwnKeys<'a> {
    let mut own = Spanned::new(root.get("sink").map(Spanned::span).unwrap_or_default(), DeTable::new());
    if let Some(DeValue::Table(sink)) = root.get_mut("sink").map(Spanned::get_mut) {
        for (key, value) in std::mem::take(sink) {
            let table = if COMMON_KEYS.contains(&&**key.get_ref()) { &mut *sink } else { own.get_mut() };
            table.insert(key, value);
        }
    }
    own
}

impl Document<'_> {
    pub(super) fn sink(&self, file: &file::File, own: OwnKeys<'_>) -> Result<SinkChoice> {
        let name = file.source.name.as_ref();
        let choice = match file.sink.as_ref().map(|sink| (sink, sink.get_ref().kind)) {
            None => SinkChoice::Mirror,
            Some((sink, SinkKind::Mirror | SinkKind::Jsonl)) => self.local(sink, &own)?,
            #[cfg(feature = "kafka")]
            Some((sink, SinkKind::Kafka)) => self.remote::<plimsoll_kafka::Kafka>(sink, name, own)?,
            #[cfg(feature = "mysql")]
            Some((sink, SinkKind::Mysql)) => self.remote::<plimsoll_mysql_sink::MySql>(sink, name, own)?,
            #[cfg(feature = "postgres")]
            Some((sink, SinkKind::Postgres)) => {
                self.remote::<plimsoll_postgres_sink::Postgres>(sink, name, own)?
            }
            #[cfg(feature = "redis")]
            Some((sink, SinkKind::Redis)) => self.remote::<plimsoll_redis::Redis>(sink, name, own)?,
            #[cfg(feature = "elasticsearch")]
            Some((sink, SinkKind::Elasticsearch)) => {
                self.remote::<plimsoll_elasticsearch::Elasticsearch>(sink, name, own)?
            }
            #[allow(unreachable_patterns, reason = "a build may have every sink")]
            Some((sink, _)) => {
                return Err(self
                    .error(sink.span(), "this build of plimsoll leaves that kind of sink out")
                    .with_remedy("build it with its default features"));
            }
        };
        match (name, &choice) {
            (Some(name), SinkChoice::Mirror | SinkChoice::Jsonl(_)) => {
                Err(self.error(name.span(), "`name` is for routes, which this kind of sink does not have"))
            }
            _ => Ok(choice),
        }
    }

    fn local(&self, sink: &Spanned<file::Sink>, own: &OwnKeys<'_>) -> Result<SinkChoice> {
        let file::Sink { kind, path, url, tls, route, existing } = sink.get_ref();
        if let Some(key) = own.get_ref().keys().next() {
            return Err(self.error(key.span(), &format!("unknown field `{key}`, expected `kind` or `path`")));
        }
        let for_servers = [
            ("url", url.as_ref().map(Spanned::span)),
            ("tls", tls.as_ref().map(Spanned::span)),
            ("route", route.first().map(Spanned::span)),
            ("existing", existing.as_ref().map(Spanned::span)),
        ];
        if let Some((key, span)) = for_servers.into_iter().find_map(|(key, span)| Some((key, span?))) {
            return Err(self.error(span, &format!("`{key}` is only for a sink that is a server")));
        }
        match (kind, path) {
            (SinkKind::Jsonl, Some(path)) => self.path(path).map(SinkChoice::Jsonl),
            (SinkKind::Jsonl, None) => Err(self.error(sink.span(), "a jsonl sink needs a `path`")),
            (_, Some(path)) => {
                Err(self.error(path.span(), "the mirror lives in state_dir, and takes no `path`"))
            }
            (_, None) => Ok(SinkChoice::Mirror),
        }
    }

    #[cfg_attr(
        not(any(
            feature = "elasticsearch",
            feature = "kafka",
            feature = "mysql",
            feature = "postgres",
            feature = "redis"
        )),
        expect(dead_code, reason = "this build has no such sink")
    )]
    fn remote<D: Destination>(
        &self,
        sink: &Spanned<file::Sink>,
        source_name: Option<&Spanned<String>>,
        own: OwnKeys<'_>,
    ) -> Result<SinkChoice> {
        let file::Sink { kind, path, url, tls, route, existing } = sink.get_ref();
        if let Some(path) = path {
            return Err(self.error(path.span(), "this kind of sink takes a `url`, and no `path`"));
        }
        let options =
            D::Options::deserialize(Deserializer::from(own)).map_err(|error| self.refusal(&error))?;
        let url = url.as_ref().ok_or_else(|| self.error(sink.span(), "this kind of sink needs a `url`"))?;
        let mut target = Target::new(url.get_ref());
        target.tls = tls.as_ref().map(|tls| self.tls(tls)).transpose()?;
        let is_weaker =
            target.tls.as_ref().and_then(|tls| tls.mode).is_some_and(|mode| mode != TlsMode::VerifyIdentity);
        if let Some(mode) = tls.as_ref().and_then(|tls| tls.get_ref().mode.as_ref())
            && is_weaker
            && !matches!(kind, SinkKind::Mysql | SinkKind::Postgres)
        {
            return Err(self.error(mode.span(), "this kind of sink has no TLS mode but verify-identity"));
        }
        target.existing = existing.as_ref().map(|existing| *existing.get_ref()).unwrap_or_default();
        if let Some(name) = source_name.filter(|name| name.get_ref().trim().is_empty()) {
            return Err(self.error(name.span(), "the name is empty"));
        }
        let routes = route.iter().map(|route| self.route(route)).collect::<Result<_>>()?;
        target.routes = Routes::new(source_name.map(|name| name.get_ref().trim().to_owned()), routes)
            .map_err(|why| self.error(sink.span(), &why.to_string()))?;
        Ok(SinkChoice::Remote(Box::new(Remote::new::<D>(target, options))))
    }

    fn route(&self, route: &Spanned<file::Route>) -> Result<Route> {
        let file::Route { from, to, origin } = route.get_ref();
        let made = Route::new(from, to).map_err(|why: Error| self.error(route.span(), &why.to_string()))?;
        Ok(origin.iter().copied().fold(made, Route::merge))
    }
}
