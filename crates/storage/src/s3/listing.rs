//! A bucket seen as folders and files.

use anyhow::Result;
use mr_core::location::Location;
use mr_core::task::InputFile;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::block_on;
use super::bucket::{Bucket, Depth, found};
use crate::glob::{glob, is_glob};
use crate::listing::Entry;

impl Bucket {
    /// What a glob matches. A name that exists stands for itself, even if it holds brackets.
    pub(crate) fn expand(&self, pattern: &Path) -> Result<Vec<Entry>> {
        let components: Vec<&str> = pattern.as_ref().split('/').collect();
        let plain = components.iter().take_while(|component| !is_glob(component)).count();
        let start = self.look_up(&Path::parse(components[..plain].join("/"))?)?;
        let mut matches = Vec::from_iter(start);
        for component in &components[plain..] {
            let mut deeper = Vec::new();
            for parent in matches {
                let Entry::Folder(Location::S3 { key, .. }) = parent else { continue };
                let key = Path::parse(key)?;
                if !is_glob(component) {
                    deeper.extend(self.look_up(&Path::parse(format!("{key}/{component}"))?)?);
                    continue;
                }
                let mut children = self.children(&key)?;
                let is_named = |child: &Entry| child.location().file_name() == *component;
                if children.iter().any(is_named) {
                    children.retain(is_named);
                } else {
                    let glob = glob(component)?;
                    children.retain(|child| glob.is_match(child.location().file_name()));
                }
                deeper.extend(children);
            }
            matches = deeper;
        }
        Ok(matches)
    }

    /// In name order.
    pub(crate) fn children(&self, folder: &Path) -> Result<Vec<Entry>> {
        let listed = block_on(self.list(folder, Depth::Children))?;
        let files = listed.objects.into_iter().filter(|object| object.location != *folder);
        let folders = listed.common_prefixes.iter().map(|key| Entry::Folder(self.location(key)));
        let mut children: Vec<_> = files.map(|object| self.file(object)).chain(folders).collect();
        children.sort_by(|a, b| a.location().cmp(b.location()));
        Ok(children)
    }

    fn look_up(&self, key: &Path) -> Result<Option<Entry>> {
        let folder = Some(Entry::Folder(self.location(key)));
        if key.as_ref().is_empty() {
            return Ok(folder);
        }
        let object = found(block_on(self.client.head(key)));
        // Some tools mark a folder with an empty object of its name.
        let may_be_folder = !matches!(&object, Ok(Some(object)) if object.size > 0);
        if may_be_folder && block_on(self.has_keys_below(key))? {
            return Ok(folder);
        }
        Ok(object?.map(|object| self.file(object)))
    }

    fn file(&self, object: ObjectMeta) -> Entry {
        let (location, version) = (self.location(&object.location), object.e_tag.unwrap_or_default());
        Entry::File(InputFile::new(location, object.size, version), None)
    }
}
