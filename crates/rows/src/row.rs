//! A row as a mapper gets it: some of a file's columns, and some that are the same for the whole file.

use mr_core::schema::Schema;

use crate::value::{Value, write_object};

/// Some rows of one file.
pub trait Batch {
    fn value(&self, row: usize, column: usize) -> Value<'_>;

    // To make and move a `Value` is most of what a plain one costs, so these three do without. None says only that `value` must be asked.

    fn text(&self, _row: usize, _column: usize) -> Option<&str> {
        None
    }

    fn int(&self, _row: usize, _column: usize) -> Option<i64> {
        None
    }

    fn typed(&self, _row: usize, _column: usize) -> Option<&Value<'static>> {
        None
    }
}

pub enum Pick {
    /// With its place in the batch.
    Column(usize),
    Constant(Value<'static>),
    Untyped(String),
}

#[derive(Default)]
pub struct Selection {
    pub schema: Schema,
    /// One for each column.
    pub picks: Vec<Pick>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub selection: &'a Selection,
    pub batch: &'a dyn Batch,
    pub index: usize,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn value(self, column: usize) -> Value<'a> {
        match &self.selection.picks[column] {
            Pick::Column(place) => self.batch.value(self.index, *place),
            Pick::Constant(value) => value.clone(),
            Pick::Untyped(text) => Value::Untyped(text),
        }
    }

    /// Asks the batch, if the column is one of its own.
    #[inline]
    pub fn ask<T>(
        self,
        column: usize,
        ask: impl FnOnce(&'a dyn Batch, usize, usize) -> Option<T>,
    ) -> Option<T> {
        let Pick::Column(place) = self.selection.picks[column] else { return None };
        ask(self.batch, self.index, place)
    }

    pub fn write_json(self, text: &mut Vec<u8>) {
        write_object(
            self.selection.schema.names().enumerate().map(|(column, name)| (name, self.value(column))),
            text,
        );
    }
}
