//! Checks, locks and records a node's directories at its start.

use std::path::PathBuf;
use std::sync::Arc;

use super::error::ErrorCause;
use crate::config::Config;
use crate::platform::{DiskSpace, OsDisk};
use crate::replication::{LogDirSetup, LogDirsSetup};
use crate::storage::{DataDir, DataDirError, DirCondition, DirSurvey};

/// Returns the lock on the node's own directory, and all directories. A set that is refused is left unchanged.
pub(super) fn open(config: &Config) -> Result<(Arc<DataDir>, LogDirsSetup), ErrorCause> {
    let own_error = |error| ErrorCause::from_data_dir_error(error, &config.data_dir);
    let listed = config.other_log_dirs();
    DataDir::check_apart(&[std::slice::from_ref(&config.data_dir), &listed].concat())?;
    let absolute: Vec<_> = listed.iter().map(|path| std::path::absolute(path).unwrap_or_default()).collect();
    let mut survey = DirSurvey::take(&OsDisk, &config.data_dir, &absolute).map_err(own_error)?;
    let own = Arc::new(DataDir::open(&config.data_dir).map_err(own_error)?);
    let mut locks = Vec::new();
    for (path, _, condition) in &mut survey.dirs {
        locks.push(
            match (!matches!(condition, DirCondition::Absent(_)))
                .then(|| DataDir::open_further(path))
                .transpose()
            {
                Err(DataDirError::Disk(error)) if *condition != DirCondition::New => {
                    *condition = DirCondition::Absent(error.to_string());
                    None
                }
                locked => locked.map_err(|error| ErrorCause::from_data_dir_error(error, path))?.map(Arc::new),
            },
        );
    }
    let space_of =
        |path: &PathBuf| DiskSpace::new(path, config.broker.disk_reserve_bytes, config.broker.ballast_bytes);
    let own_space = space_of(&own.path);
    // Through the own directory's disk, a write can draw on the ballast, so that a node with a full disk starts.
    let list = survey.record(&*own_space.disk()).map_err(|error| own_error(error.into()))?;
    let listed_as = |path: &PathBuf| {
        config.broker.log_dirs.iter().map(PathBuf::from).enumerate().find(|(_, listed)| listed == path)
    };
    let mut dirs = vec![LogDirSetup {
        path: own.path.clone(),
        listed_as: listed_as(&config.data_dir),
        disk: own_space.disk(),
        space: Some(own_space),
        condition: DirCondition::Current,
        lock: Some(own.clone()),
    }];
    for ((path, _, condition), (lock, listed)) in survey.dirs.into_iter().zip(locks.into_iter().zip(&listed))
    {
        let path = lock.as_ref().map_or(path, |lock| lock.path.clone());
        let space = space_of(&path);
        let disk = space.disk();
        let space = lock.is_some().then_some(space);
        dirs.push(LogDirSetup { path, listed_as: listed_as(listed), disk, space, condition, lock });
    }
    Ok((own, LogDirsSetup { dirs, list }))
}
