from .quality import ChannelCheck as ChannelCheck
from .quality import check_channels as check_channels
from .records import Records as Records
