//! Finds the filters that a message may meet, so that its cost follows its matches and not the number of destinations.
//!
//! A filter is left out only where running it would have turned the message down, so the index changes no result.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::expression::{Guard, Literal, Place, PlaceReader, Reading, Variable, Variables};
use crate::fields::Fields;
use crate::filter::{Criterion, Filter};
use crate::request::IsSecret;

/// A place that fewer expressions test is not worth a look-up, which may have to parse a body that no filter would.
const MIN_GUARDS_OF_PLACE: usize = 8;

/// The filters of one routing table, by their positions.
#[derive(Default)]
pub(crate) struct Index {
    /// Those that are run on every message.
    unindexed: Vec<usize>,
    /// Those that include only named companies.
    of_companies: Vec<usize>,
    by_company: HashMap<String, Vec<usize>>,
    /// The others, by what their expressions ask of a place.
    lookups: Vec<Lookup>,
}

/// The filters that are indexed by one place.
struct Lookup {
    reader: PlaceReader,
    /// The headers that these filters may not read.
    is_secret: Option<IsSecret>,
    variables: BTreeSet<Variable>,
    all: Vec<usize>,
    by_value: HashMap<Literal, Vec<usize>>,
    /// Those that may still fail on a message that lacks the place.
    when_missing: Vec<usize>,
}

/// A place, and whether it is read with the secret headers hidden.
type View = (Place, bool);

/// How many expressions test each place, and each value there.
#[derive(Default)]
struct Census(BTreeMap<View, (usize, HashMap<Literal, usize>)>);

impl Census {
    fn add(&mut self, guard: &Guard, is_masked: bool) {
        let (count, by_value) = self.0.entry((guard.place.clone(), is_masked)).or_default();
        *count += 1;
        for value in &guard.values {
            *by_value.entry(value.clone()).or_default() += 1;
        }
    }

    /// The guard whose values the fewest other expressions share.
    fn most_telling(&self, guards: Vec<Guard>, is_masked: bool) -> Option<Guard> {
        let with_rivals = |guard: Guard| {
            let (count, by_value) = &self.0[&(guard.place.clone(), is_masked)];
            let rivals = guard.values.iter().map(|value| by_value[value]).max();
            (*count >= MIN_GUARDS_OF_PLACE).then_some((rivals, guard))
        };
        guards.into_iter().filter_map(with_rivals).min_by_key(|(rivals, _)| *rivals).map(|(_, guard)| guard)
    }
}

fn guards_of(criterion: &Criterion) -> Vec<Guard> {
    if let Criterion::Cel(expression) = criterion { expression.guards() } else { Vec::new() }
}

impl Index {
    /// Each filter comes with the headers that it may not read. All that have such must have the same.
    pub(crate) fn new<'a>(filters: impl Iterator<Item = (&'a Filter, Option<&'a IsSecret>)> + Clone) -> Self {
        let mut census = Census::default();
        for (filter, is_secret) in filters.clone() {
            for guard in filter.include.iter().flat_map(guards_of) {
                census.add(&guard, is_secret.is_some());
            }
        }
        let mut index = Self::default();
        let mut lookups = BTreeMap::<View, Lookup>::new();
        for (position, (filter, is_secret)) in filters.enumerate() {
            let is_masked = is_secret.is_some();
            let guards = filter.include.iter().map(|criterion| census.most_telling(guards_of(criterion), is_masked));
            if let Some(companies) = filter.required_companies() {
                index.of_companies.push(position);
                for id in companies {
                    index.by_company.entry(id.into()).or_default().push(position);
                }
            } else if let Some(guards) = guards.collect::<Option<Vec<_>>>() {
                for guard in guards {
                    let lookup = lookups.entry((guard.place.clone(), is_masked));
                    lookup.or_insert_with(|| Lookup::new(&guard.place, is_secret)).add(position, guard);
                }
            } else {
                index.unindexed.push(position);
            }
        }
        Self { lookups: lookups.into_values().collect(), ..index }
    }

    /// The positions of the filters that must be run on a message, each once.
    pub(crate) fn candidates(
        &self,
        fields: &Fields<'_>,
        variables: Variables<'_, '_>,
    ) -> impl Iterator<Item = usize> + Clone {
        let mut found = Vec::from_iter(self.lookups.iter().flat_map(|lookup| lookup.find(variables)).copied());
        found.sort_unstable();
        found.dedup();
        self.unindexed.iter().chain(self.of_company(fields)).copied().chain(found)
    }

    fn of_company(&self, fields: &Fields<'_>) -> &[usize] {
        // Finding the company may mean parsing the body, so it is not done in vain.
        if self.by_company.is_empty() {
            return &[];
        }
        match fields.company() {
            Ok(company) => company.and_then(|company| self.by_company.get(company)).map_or(&[], Vec::as_slice),
            Err(_) => &self.of_companies,
        }
    }
}

impl Lookup {
    fn new(place: &Place, is_secret: Option<&IsSecret>) -> Self {
        Self {
            reader: PlaceReader::new(place),
            is_secret: is_secret.cloned(),
            variables: BTreeSet::new(),
            all: Vec::new(),
            by_value: HashMap::new(),
            when_missing: Vec::new(),
        }
    }

    fn add(&mut self, position: usize, guard: Guard) {
        self.variables.extend(guard.variables);
        self.all.push(position);
        self.when_missing.extend((!guard.is_whole).then_some(position));
        for value in guard.values {
            self.by_value.entry(value).or_default().push(position);
        }
    }

    fn find(&self, variables: Variables<'_, '_>) -> &[usize] {
        match self.reader.read(&variables.masking(self.is_secret.as_ref()), &self.variables) {
            Reading::Literal(value) => self.by_value.get(&value).map_or(&[], Vec::as_slice),
            Reading::Missing => &self.when_missing,
            Reading::Other => &self.all,
        }
    }
}
