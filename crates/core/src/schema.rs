//! The names and types of columns, as users write them: `id:int64,tags:list<string>`.

use std::fmt::{self, Display, Formatter};

use crate::text::shell_word;

/// How deep lists, maps and structs may lie within each other.
pub const MAX_DEPTH: usize = 64;
pub const MAX_DECIMAL_DIGITS: u8 = 38;

pub const NO_COLUMNS: &str =
    "the output's rows have no column to write\nhint: they need one that is not in --partition-by";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schema(pub Vec<Column>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Type,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// Only nulls and empty strings have been seen, which agree with any type.
    Null,
    Bool,
    /// With its bits.
    Int(u8),
    UInt(u8),
    Float,
    Double,
    /// Its digits in all, and after the point.
    Decimal(u8, u8),
    String,
    Binary,
    Date,
    Time(Unit),
    /// A date and a time on no particular clock.
    Timestamp(Unit),
    /// An instant.
    TimestampTz(Unit),
    List(Box<Type>),
    Map(Box<[Type; 2]>),
    Struct(Schema),
}

/// With its digits after the seconds' point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Millis = 3,
    Micros = 6,
    Nanos = 9,
}

/// The first name of a type is the one that is printed.
const PLAIN_TYPES: [(&str, Type); 30] = [
    ("null", Type::Null),
    ("bool", Type::Bool),
    ("int8", Type::Int(8)),
    ("int16", Type::Int(16)),
    ("int32", Type::Int(32)),
    ("int64", Type::Int(64)),
    ("uint8", Type::UInt(8)),
    ("uint16", Type::UInt(16)),
    ("uint32", Type::UInt(32)),
    ("uint64", Type::UInt(64)),
    ("float", Type::Float),
    ("double", Type::Double),
    ("string", Type::String),
    ("binary", Type::Binary),
    ("date", Type::Date),
    ("time", Type::Time(Unit::Micros)),
    ("time_ns", Type::Time(Unit::Nanos)),
    ("timestamp", Type::Timestamp(Unit::Micros)),
    ("timestamp_ms", Type::Timestamp(Unit::Millis)),
    ("timestamp_ns", Type::Timestamp(Unit::Nanos)),
    ("timestamptz", Type::TimestampTz(Unit::Micros)),
    ("timestamptz_ms", Type::TimestampTz(Unit::Millis)),
    ("timestamptz_ns", Type::TimestampTz(Unit::Nanos)),
    ("boolean", Type::Bool),
    ("int", Type::Int(64)),
    ("bigint", Type::Int(64)),
    ("float32", Type::Float),
    ("float64", Type::Double),
    ("text", Type::String),
    ("varchar", Type::String),
];

impl Type {
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::List(_) | Self::Map(_) | Self::Struct(_))
    }

    /// Makes it hold the other's values too. False if no type does.
    pub fn widen(&mut self, other: &Self) -> bool {
        use Type::*;
        *self = match (&mut *self, other) {
            (own, _) if own == other => return true,
            (_, Null) => return true,
            (Null, _) => other.clone(),
            (List(own), List(other)) => return own.widen(other),
            (Map(own), Map(other)) => return own[0].widen(&other[0]) && own[1].widen(&other[1]),
            (Struct(own), Struct(other)) => return other.0.iter().all(|new| own.add(&new.name, &new.kind)),
            (Int(own), Int(other)) => Int((*own).max(*other)),
            (UInt(own), UInt(other)) => UInt((*own).max(*other)),
            (Int(_), UInt(..64)) | (UInt(..64), Int(_)) => Int(64),
            (Int(_) | UInt(_) | Decimal(..), Int(_) | UInt(_) | Decimal(..)) => {
                let scale = |kind: &Self| if let Decimal(_, scale) = kind { *scale } else { 0 };
                Decimal(MAX_DECIMAL_DIGITS, scale(self).max(scale(other)))
            }
            (
                Int(_) | UInt(_) | Decimal(..) | Float | Double,
                Int(_) | UInt(_) | Decimal(..) | Float | Double,
            ) => Double,
            (Time(own), Time(other)) => Time((*own).max(*other)),
            (Timestamp(own), Timestamp(other)) => Timestamp((*own).max(*other)),
            (TimestampTz(own), TimestampTz(other)) => TimestampTz((*own).max(*other)),
            _ => return false,
        };
        true
    }

    fn as_written(&self) -> Self {
        match self {
            Self::Null => Self::String,
            // Parquet has no struct without fields.
            Self::Struct(fields) if fields.0.is_empty() => Self::String,
            Self::Struct(fields) => Self::Struct(fields.as_written()),
            Self::List(item) => Self::List(item.as_written().into()),
            Self::Map(pair) => Self::Map(pair.each_ref().map(Self::as_written).into()),
            other => other.clone(),
        }
    }
}

impl Schema {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parser = Parser(text);
        parser.columns(0).filter(|_| parser.0.trim().is_empty())
    }

    /// Looks at `likely` first, since rows mostly list their columns in one order.
    pub fn place_of(&self, name: &str, likely: usize) -> Option<usize> {
        if self.0.get(likely).is_some_and(|column| column.name == name) {
            return Some(likely);
        }
        self.0.iter().position(|column| column.name == name)
    }

    pub fn type_of(&self, name: &str) -> Option<&Type> {
        self.place_of(name, 0).map(|place| &self.0[place].kind)
    }

    /// Adds a column, or widens the one of its name. False if their types conflict.
    pub fn add(&mut self, name: &str, kind: &Type) -> bool {
        let Some(place) = self.place_of(name, 0) else {
            self.0.push(Column { name: name.into(), kind: kind.clone() });
            return true;
        };
        self.0[place].kind.widen(kind)
    }

    /// Adds the columns of more of an output's rows. A conflict is explained to the user.
    pub fn merge(&mut self, other: &Self) -> Result<(), String> {
        let conflicts: Vec<_> = other.0.iter().filter(|new| !self.add(&new.name, &new.kind)).collect();
        let Some(Column { name, kind }) = conflicts.first() else { return Ok(()) };
        let own = self.type_of(name).unwrap_or(&Type::Null);
        Err(format!(
            "the output's column {name:?} holds both {own} and {kind}\nhint: give it one type, or pass {}",
            self.flag_with(name, Type::String)
        ))
    }

    /// `--output-schema`, with this column changed or added.
    pub fn flag_with(&self, name: &str, kind: Type) -> String {
        let mut changed = self.clone();
        match self.place_of(name, 0) {
            Some(place) => changed.0[place].kind = kind,
            None => changed.0.push(Column { name: name.into(), kind }),
        }
        format!("--output-schema {}", crate::text::one_line(&shell_word(&changed.as_written().to_string())))
    }

    /// With a type for what has shown none.
    pub fn as_written(&self) -> Self {
        Self(
            self.0
                .iter()
                .map(|Column { name, kind }| Column { name: name.clone(), kind: kind.as_written() })
                .collect(),
        )
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|column| column.name.as_str())
    }
}

/// Different names, parted by commas.
pub fn parse_names(text: &str) -> Option<Vec<String>> {
    let (mut parser, mut names) = (Parser(text), Vec::new());
    while names.is_empty() || parser.skip(",") {
        names.push(parser.name(&[',']).filter(|name| !names.contains(name))?);
    }
    parser.0.trim().is_empty().then_some(names)
}

/// Holds what is left of the text.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn skip(&mut self, sign: &str) -> bool {
        self.0.trim_start().strip_prefix(sign).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, sign: &str) -> Option<()> {
        self.skip(sign).then_some(())
    }

    fn word(&mut self, ends: &[char]) -> &str {
        let word;
        (word, self.0) = self.0.split_at(self.0.find(ends).unwrap_or(self.0.len()));
        word.trim()
    }

    /// Within double quotes, a name may hold anything. A quote is then written twice.
    fn name(&mut self, ends: &[char]) -> Option<String> {
        if !self.skip("\"") {
            return Some(self.word(ends)).filter(|name| !name.is_empty()).map(Into::into);
        }
        let mut name = String::new();
        loop {
            let (piece, rest) = self.0.split_once('"')?;
            name.push_str(piece);
            self.0 = rest.strip_prefix('"').unwrap_or(rest);
            if self.0.len() == rest.len() {
                return Some(name);
            }
            name.push('"');
        }
    }

    fn columns(&mut self, depth: usize) -> Option<Schema> {
        let mut schema = Schema::default();
        let is_empty = depth > 0 && self.0.trim_start().starts_with('>');
        while !is_empty && (schema.0.is_empty() || self.skip(",")) {
            let name = self.name(&[':', ',', '>']).filter(|name| schema.type_of(name).is_none())?;
            self.expect(":")?;
            schema.0.push(Column { name, kind: self.kind(depth)? });
        }
        Some(schema)
    }

    fn kind(&mut self, depth: usize) -> Option<Type> {
        let word = self.word(&[',', '<', '>', '(']).to_ascii_lowercase();
        if word == "decimal" {
            self.expect("(")?;
            let digits: u8 = self.word(&[',', ')']).parse().ok()?;
            let scale = if self.skip(",") { self.word(&[')']).parse().ok()? } else { 0 };
            self.expect(")")?;
            return ((1..=MAX_DECIMAL_DIGITS).contains(&digits) && scale <= digits)
                .then_some(Type::Decimal(digits, scale));
        }
        if !self.skip("<") {
            return PLAIN_TYPES.into_iter().find(|(name, _)| *name == word).map(|(_, kind)| kind);
        }
        let kind = match word.as_str() {
            _ if depth > MAX_DEPTH => return None,
            "list" => Type::List(self.kind(depth + 1)?.into()),
            "struct" => Type::Struct(self.columns(depth + 1)?),
            "map" => {
                let key = self.kind(depth + 1)?;
                self.expect(",")?;
                Type::Map([key, self.kind(depth + 1)?].into())
            }
            _ => return None,
        };
        self.expect(">").map(|()| kind)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(digits, scale) => write!(f, "decimal({digits},{scale})"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Map(pair) => write!(f, "map<{},{}>", pair[0], pair[1]),
            Self::Struct(fields) => write!(f, "struct<{fields}>"),
            _ => f.write_str(PLAIN_TYPES.iter().find(|(_, kind)| kind == self).map_or("", |(name, _)| name)),
        }
    }
}

impl Display for Schema {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (place, Column { name, kind }) in self.0.iter().enumerate() {
            f.write_str(if place == 0 { "" } else { "," })?;
            if name.is_empty() || name.trim() != name || name.contains([':', ',', '>', '"']) {
                write!(f, "\"{}\":{kind}", name.replace('"', "\"\""))?;
            } else {
                write!(f, "{name}:{kind}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_is_read_as_typed_and_as_printed() {
        let typed =
            r#" id : INT, "a,""b""": Decimal(9, 2), first name:map<string, list<struct<x:date,y:struct<>>>>"#;
        let printed =
            r#"id:int64,"a,""b""":decimal(9,2),first name:map<string,list<struct<x:date,y:struct<>>>>"#;
        assert_eq!(Schema::parse(typed).unwrap().to_string(), printed);
        assert_eq!(Schema::parse(printed), Schema::parse(typed));
        let deep = format!("a:{}int{}", "list<".repeat(100), ">".repeat(100));
        for bad in [
            "",
            "a",
            "a:",
            "a:int,",
            "a:int,a:int",
            "a:number",
            "a:decimal(39,0)",
            "a:list<int",
            "a:int>",
            &deep,
        ] {
            assert_eq!(Schema::parse(bad), None, "{bad}");
        }
        assert_eq!(parse_names(r#"a, b:c ,"d,e""#).unwrap(), ["a", "b:c", "d,e"]);
        assert_eq!(["a,", "a,a", ""].map(parse_names), [None, None, None]);
    }

    #[test]
    fn types_merge_alike_in_either_order() {
        for (one, other, both) in [
            ("null", "date", Some("date")),
            ("int64", "double", Some("double")),
            ("int8", "uint32", Some("int64")),
            ("int64", "uint64", Some("decimal(38,0)")),
            ("list<null>", "list<int64>", Some("list<int64>")),
            ("struct<x:null>", "struct<x:bool,y:null>", Some("struct<x:bool,y:null>")),
            ("timestamp", "timestamp_ns", Some("timestamp_ns")),
            ("timestamp", "timestamptz", None),
            ("int64", "string", None),
        ] {
            for [first, second] in
                [[one, other], [other, one]].map(|pair| pair.map(|kind| Schema::parse(&format!("a:{kind}"))))
            {
                let mut merged = first.unwrap();
                match (merged.merge(&second.unwrap()), both) {
                    (Ok(()), Some(both)) => assert_eq!(merged.0[0].kind.to_string(), both),
                    (result, _) => {
                        assert!(both.is_none() && result.unwrap_err().ends_with("--output-schema a:string"))
                    }
                }
            }
        }
    }
}
