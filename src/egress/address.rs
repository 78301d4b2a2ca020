//! Which addresses a request may connect to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// How far a request may go. Each step includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    Public,
    /// Loopback and `host.docker.internal`.
    ThisMachine,
    Private,
    /// Link-local and cloud metadata addresses too. Never for a URL from a user or a model.
    Operator,
}

impl Reach {
    /// The least reach that `address`, known as `host`, needs.
    pub fn needed_for(host: &str, address: IpAddr) -> Self {
        let needed = match address {
            IpAddr::V4(address) => of_v4(address),
            IpAddr::V6(address) => of_v6(address),
        };
        if needed == Self::Private && host == "host.docker.internal" { Self::ThisMachine } else { needed }
    }

    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Public => "a public",
            Self::ThisMachine => "a loopback",
            Self::Private => "a private",
            Self::Operator => "a link-local or metadata",
        }
    }
}

fn of_v4(address: Ipv4Addr) -> Reach {
    match address.octets() {
        // The last two are Alibaba Cloud's and Azure's metadata services.
        [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] => Reach::Operator,
        [127, ..] | [0, 0, 0, 0] => Reach::ThisMachine,
        [0 | 10 | 224.., ..] | [100, 64..=127, ..] | [172, 16..=31, ..] | [192, 168, ..] => Reach::Private,
        [192, 0, 0, _] | [198, 18 | 19, ..] => Reach::Private,
        _ => Reach::Public,
    }
}

fn of_v6(address: Ipv6Addr) -> Reach {
    let embedded = |high: u16, low: u16| of_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Reach::ThisMachine,
        // IPv4 inside IPv6: mapped, compatible, NAT64 and 6to4.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            embedded(high, low)
        }
        // The last two are AWS's and Google Cloud's metadata services.
        [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Reach::Operator,
        [0x2000..=0x3fff, ..] => Reach::Public,
        _ => Reach::Private,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_classified_however_they_are_written() {
        let cases = [
            (Reach::Public, "93.184.216.34 172.32.0.1 2606:4700::1 64:ff9b::808:808"),
            (Reach::ThisMachine, "127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1"),
            (Reach::Private, "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 2002:a00:1:: 255.255.255.255"),
            (Reach::Operator, "169.254.169.254 ::ffff:169.254.0.1 64:ff9b::a9fe:a9fe fe80::1 fd00:ec2::254"),
        ];
        for (reach, addresses) in cases {
            for address in addresses.split(' ') {
                assert_eq!(Reach::needed_for("any", address.parse().unwrap()), reach, "{address}");
            }
        }
    }

    #[test]
    fn the_docker_host_counts_as_this_machine_unless_link_local() {
        let needed = |address: &str| Reach::needed_for("host.docker.internal", address.parse().unwrap());
        assert_eq!((needed("172.17.0.1"), needed("169.254.1.2")), (Reach::ThisMachine, Reach::Operator));
    }
}
