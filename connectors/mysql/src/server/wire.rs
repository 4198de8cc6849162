//! The connection that carries a dump, packet by packet.
//!
//! The client library gives only whole events, and inflates a compressed transaction at once. Here each byte that arrives is a sign of
//! life, and the caller may take a large packet in pieces.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use mysql_async::{DriverError, Opts, Result};
use mysql_common::constants::{CapabilityFlags as Flags, Command};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, ErrPacket, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use mysql_common::proto::codec::PacketCodec;
use plimsoll_mysql_client::{AUTH_SWITCH, Connection, PreparedTls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

/// The server's own limit on an event, and room for its header.
pub(crate) const PACKET_MAX_BYTES: usize = (1 << 30) + (1 << 10);
const READ_BYTES: usize = 128 << 10;
const TLS_RECORD_BYTES: usize = 16 << 10;
const UTF8MB4: u8 = 45;
const CHALLENGE_BYTES: usize = 20;
/// What a packet begins with.
const OK: u8 = 0;
const MORE: u8 = 1;
const EOF: u8 = 0xfe;
const ERROR: u8 = 0xff;
/// What `caching_sha2_password` says, and asks.
const IS_CACHED: u8 = 3;
const NEEDS_PASSWORD: u8 = 4;
const SEND_PUBLIC_KEY: u8 = 2;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(crate) struct Wire {
    socket: Box<dyn Socket>,
    codec: PacketCodec,
    received: BytesMut,
    flags: Flags,
}

impl Connection for Wire {
    async fn open(options: &Opts, tls: Option<&PreparedTls>) -> Result<Self> {
        let tls = tls.map(PreparedTls::connector).transpose()?;
        let socket = TcpStream::connect((options.ip_or_hostname(), options.tcp_port())).await?;
        socket.set_nodelay(true)?;
        let mut wire = Self::new(Box::new(socket), Flags::empty());
        let greeting = wire.read().await?;
        let greeting: HandshakePacket<'_> = ParseBuf(&greeting).parse(())?;
        wire.flags = greeting.capabilities()
            & (Flags::CLIENT_PROTOCOL_41
                | Flags::CLIENT_SECURE_CONNECTION
                | Flags::CLIENT_LONG_PASSWORD
                | Flags::CLIENT_PLUGIN_AUTH);
        if let Some((tls, settings)) = tls.zip(options.ssl_opts()) {
            if !greeting.capabilities().contains(Flags::CLIENT_SSL) {
                return Err(DriverError::NoClientSslFlagFromServer.into());
            }
            wire.flags |= Flags::CLIENT_SSL;
            wire.write(&serialized(&SslRequest::new(wire.flags, 1 << 30, UTF8MB4))).await?;
            let name = settings.tls_hostname_override().unwrap_or(options.ip_or_hostname());
            wire.socket = Box::new(tls.connect(name, wire.socket).await?);
            // Nothing that came in the clear may pass for the server's.
            wire.received.clear();
        }
        wire.log_in(options, &greeting).await.map(|()| wire)
    }
}

impl Wire {
    /// `flags` are those that the two sides have agreed on so far.
    pub(crate) fn new(socket: Box<dyn Socket>, flags: Flags) -> Self {
        let mut codec = PacketCodec::default();
        codec.max_allowed_packet = PACKET_MAX_BYTES;
        Self { socket, codec, received: BytesMut::new(), flags }
    }

    async fn log_in(&mut self, options: &Opts, greeting: &HandshakePacket<'_>) -> Result<()> {
        let password = options.pass();
        let is_secure = self.flags.contains(Flags::CLIENT_SSL);
        let answer = |plugin: &AuthPlugin<'_>, challenge: &[u8]| {
            plugin.gen_data(password, challenge).map_or_else(Vec::new, |data| serialized(&data))
        };
        let mut challenge = greeting.nonce();
        challenge.resize(CHALLENGE_BYTES, 0);
        let mut plugin = match greeting.auth_plugin() {
            Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
            _ => AuthPlugin::MysqlNativePassword,
        };
        let first = answer(&plugin, &challenge);
        let user = options.user().map(str::as_bytes);
        let response = HandshakeResponse::new(
            Some(first),
            (8, 0, 0),
            user,
            None::<&[u8]>,
            Some(plugin.clone()),
            self.flags,
            None,
            1 << 30,
        );
        self.write(&serialized(&response)).await?;
        loop {
            let packet = self.read().await?;
            let reply = match (&packet[..], &plugin) {
                ([OK, ..], _) => return Ok(()),
                ([AUTH_SWITCH, request @ ..], _) => {
                    let mut parts = request.splitn(2, |byte| *byte == 0);
                    plugin = AuthPlugin::from_bytes(parts.next().unwrap_or_default()).into_owned();
                    challenge = parts.next().unwrap_or_default().to_vec();
                    match plugin {
                        AuthPlugin::CachingSha2Password | AuthPlugin::MysqlNativePassword => {
                            challenge.resize(CHALLENGE_BYTES, 0);
                            answer(&plugin, &challenge)
                        }
                        AuthPlugin::MysqlClearPassword if !is_secure => {
                            return Err(DriverError::CleartextPluginDisabled.into());
                        }
                        AuthPlugin::MysqlClearPassword | AuthPlugin::Ed25519 => answer(&plugin, &challenge),
                        // It asks for the salt first.
                        AuthPlugin::MariadbParsec { .. } => Vec::new(),
                        _ => return Err(unexpected(packet)),
                    }
                }
                ([MORE, IS_CACHED], AuthPlugin::CachingSha2Password) => continue,
                ([MORE, NEEDS_PASSWORD], AuthPlugin::CachingSha2Password) => {
                    let password = password.unwrap_or_default().bytes().chain([0]);
                    if is_secure {
                        password.collect()
                    } else {
                        self.write(&[SEND_PUBLIC_KEY]).await?;
                        let key = self.read().await?;
                        let mixed =
                            Vec::from_iter(password.zip(challenge.iter().cycle()).map(|(a, b)| a ^ b));
                        mysql_common::crypto::encrypt(&mixed, key.get(1..).unwrap_or_default())
                    }
                }
                ([MORE, salt @ ..] | salt, AuthPlugin::MariadbParsec { .. }) => {
                    plugin.read_add_data(salt).ok_or(DriverError::InvalidParsecSalt)?;
                    answer(&plugin, &challenge)
                }
                _ => return Err(unexpected(packet)),
            };
            self.write(&reply).await?;
        }
    }

    /// Runs a statement, and gives the first value of its last row, if it has any.
    pub(crate) async fn query(&mut self, sql: &str) -> Result<Vec<u8>> {
        self.command(&[&[Command::COM_QUERY as u8], sql.as_bytes()].concat()).await?;
        // A result has its columns and then its rows, each with an end.
        let mut ends_left = if self.read().await?.starts_with(&[OK]) { 0 } else { 2 };
        let mut value = Vec::new();
        while ends_left > 0 {
            let packet = self.read().await?;
            match is_end(&packet) {
                true => ends_left -= 1,
                false => value = ParseBuf(&packet).checked_eat_lenenc_str().unwrap_or_default().to_vec(),
            }
        }
        Ok(value)
    }

    pub(crate) async fn command(&mut self, packet: &[u8]) -> Result<()> {
        self.codec.reset_seq_id();
        self.write(packet).await
    }

    async fn write(&mut self, mut packet: &[u8]) -> Result<()> {
        let mut framed = BytesMut::new();
        self.codec.encode(&mut packet, &mut framed)?;
        self.socket.write_all(&framed).await?;
        Ok(self.socket.flush().await?)
    }

    async fn read(&mut self) -> Result<Vec<u8>> {
        let mut packet = Vec::new();
        while !poll_fn(|context| self.poll_read(context, &mut packet)).await? {}
        self.check(&packet).map(|()| packet)
    }

    /// Adds to `packet`, and returns whether that is whole. If not, bytes have arrived. It grows by pieces of 16 MiB, which the
    /// caller may take out.
    #[inline]
    pub(crate) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        packet: &mut Vec<u8>,
    ) -> Poll<Result<bool>> {
        if self.codec.decode(&mut self.received, packet)? {
            return Poll::Ready(Ok(true));
        }
        if self.received.is_empty() && self.received.try_reclaim(4 * READ_BYTES) {
            self.received = BytesMut::new();
        }
        self.received.reserve(READ_BYTES);
        // Over TLS a read gives one record, and first fills all the room that it is given with zeros.
        let room = if self.flags.contains(Flags::CLIENT_SSL) { TLS_RECORD_BYTES } else { usize::MAX };
        if ready!(pin!(self.socket.read_buf(&mut (&mut self.received).limit(room))).poll(context))? == 0 {
            return Poll::Ready(Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the server closed the connection",
            )
            .into()));
        }
        Poll::Ready(Ok(self.codec.decode(&mut self.received, packet)?))
    }

    /// Whether some of the next packet has arrived.
    pub(crate) fn has_bytes(&self) -> bool {
        !self.received.is_empty()
    }

    /// Fails if the packet is an error.
    pub(crate) fn check(&self, packet: &[u8]) -> Result<()> {
        match packet.starts_with(&[ERROR]).then(|| ParseBuf(packet).parse(self.flags)).transpose()? {
            Some(ErrPacket::Error(error)) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

pub(crate) fn is_end(packet: &[u8]) -> bool {
    packet.starts_with(&[EOF]) && packet.len() < 9
}

pub(crate) fn unexpected(payload: Vec<u8>) -> mysql_async::Error {
    DriverError::UnexpectedPacket { payload }.into()
}

pub(crate) fn serialized(value: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.serialize(&mut bytes);
    bytes
}
