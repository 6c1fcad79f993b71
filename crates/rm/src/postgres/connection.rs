//! One connection, on which statements are sent without waiting for each other's answers.

use std::collections::{HashMap, VecDeque};
use std::error::Error;
use std::sync::Arc;

use anyhow::Result;
use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};

use crate::tables::{Row, Value};

/// How much may be on its way.
const MAX_UNANSWERED: usize = 1000;
const MAX_UNANSWERED_BYTES: usize = 8 << 20;

pub struct Connection {
    client: Arc<Client>,
    statements: HashMap<String, Statement>,
    unanswered: VecDeque<BoxFuture<'static, Result<u64, tokio_postgres::Error>>>,
    unanswered_bytes: usize,
}

impl Connection {
    pub fn new(client: Client) -> Self {
        Self {
            client: client.into(),
            statements: HashMap::new(),
            unanswered: VecDeque::new(),
            unanswered_bytes: 0,
        }
    }

    async fn prepare(&mut self, text: &str) -> Result<Statement> {
        if !self.statements.contains_key(text) {
            self.finish().await?;
            self.statements.insert(text.into(), self.client.prepare(&text.replace('?', "$")).await?);
        }
        Ok(self.statements[text].clone())
    }

    /// Its error may come only from a later call.
    pub async fn send(&mut self, text: &str, values: &[Value]) -> Result<()> {
        let (statement, client, values) = (self.prepare(text).await?, self.client.clone(), values.to_vec());
        self.unanswered_bytes += values
            .iter()
            .map(|value| if let Value::Blob(bytes) = value { bytes.len() } else { 0 })
            .sum::<usize>();
        let mut answer = async move { client.execute_raw(&statement, values).await }.boxed();
        // The first poll sends it, which keeps the statements in order.
        match (&mut answer).now_or_never() {
            Some(result) => self.unanswered.push_back(std::future::ready(result).boxed()),
            None => self.unanswered.push_back(answer),
        }
        if self.unanswered.len() >= MAX_UNANSWERED || self.unanswered_bytes >= MAX_UNANSWERED_BYTES {
            self.finish().await?;
        }
        Ok(())
    }

    /// Waits for all that was sent, and gives the first error.
    pub async fn finish(&mut self) -> Result<()> {
        while let Some(answer) = self.unanswered.pop_front() {
            answer.await?;
        }
        self.unanswered_bytes = 0;
        Ok(())
    }

    pub async fn query(&mut self, text: &str, values: &[Value]) -> Result<Vec<Row>> {
        let (statement, client) = (self.prepare(text).await?, self.client.clone());
        let values = Vec::from_iter(values.iter().map(|value| value as &(dyn ToSql + Sync)));
        let ((), rows) =
            tokio::try_join!(biased; self.finish(), async { Ok(client.query(&statement, &values).await?) })?;
        let read = |row: tokio_postgres::Row| {
            Ok(Row((0..row.len()).map(|column| row.try_get(column)).collect::<Result<_, _>>()?))
        };
        rows.into_iter().map(read).collect()
    }
}

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Converted<Self> {
        Ok(match *kind {
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::TEXT => Self::Text(String::from_sql(kind, raw)?),
            _ => Self::Blob(raw.into()),
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT8, Type::INT4, Type::TEXT, Type::BYTEA].contains(kind)
    }
}
